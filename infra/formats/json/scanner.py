"""The compiled loop that rewrites JSON values one to a line. Its state between blocks is four integers."""

import numba
import numpy as np

DEPTH, MODE, COUNT, LAST = range(4)
# Between values; inside one; in a string; after a backslash; in a number or word; after a line break.
BETWEEN, INSIDE, STRING, ESCAPE, BARE, INDENT = range(6)
MAX_GROWTH = 11  # output bytes for one input byte, at most

_TAB, _LF, _CR, _SPACE, _QUOTE, _COMMA, _COLON, _BACKSLASH = b'\t\n\r ",:\\'
_OPEN_ARRAY, _CLOSE_ARRAY, _OPEN_OBJECT, _CLOSE_OBJECT = b"[]{}"
_ZERO, _NINE, _N, _R = b"09nr"
_TEXT_KEY = np.frombuffer(b'{"text":', np.uint8)


@numba.njit(cache=True, nogil=True)
def scan(data: np.ndarray, at: int, out: np.ndarray, state: np.ndarray, single: bool) -> tuple[int, int]:
    """Copy values from `data[at:]` to `out`, a line each; return where it stopped and the bytes written.

    It stops before the bracket that closes the sequence, or with `single` after one value.
    A string that stands alone becomes the text of a record.
    """
    depth, mode, count, last = state[DEPTH], state[MODE], state[COUNT], state[LAST]
    size, written = len(data), 0
    while at < size:
        if mode == STRING:
            while at < size:
                plain = data[np.uint64(at)]  # unsigned indices spare the test for negative ones
                if plain == _QUOTE or plain == _BACKSLASH or plain < _SPACE:  # noqa: SIM109
                    break
                out[np.uint64(written)] = plain
                written += 1
                at += 1
            if at == size:
                break
        byte = data[at]
        closes = byte in (_CLOSE_ARRAY, _CLOSE_OBJECT)
        opens = byte in (_OPEN_ARRAY, _OPEN_OBJECT)
        ended = False
        if mode == BETWEEN:
            if closes:
                break
            # Bytes above ASCII are the byte-order marks of files that were joined.
            if byte <= _SPACE or byte in (_COMMA, _COLON) or byte > 127:
                at += 1
            elif byte == _QUOTE:
                out[written : written + len(_TEXT_KEY)] = _TEXT_KEY
                written += len(_TEXT_KEY)
                mode = INSIDE
            else:
                mode = INSIDE if opens else BARE
            continue
        if mode == BARE and (closes or opens or byte in (_COMMA, _LF, _CR)):
            ended = True
        elif byte in (_LF, _CR) and mode in (STRING, ESCAPE):
            if mode == STRING:
                out[written] = _BACKSLASH
                written += 1
            out[written] = _N if byte == _LF else _R
            written += 1
            at += 1
            mode = STRING
        elif byte in (_LF, _CR) or (mode == INDENT and byte in (_SPACE, _TAB)):
            at += 1
            mode = INDENT
        else:
            if mode == INDENT:
                mode = INSIDE
                if _ZERO <= last <= _NINE and _ZERO <= byte <= _NINE:  # two numbers must not become one
                    out[written] = _SPACE
                    written += 1
            out[written] = byte
            last = byte
            written += 1
            at += 1
            if mode == ESCAPE:
                mode = STRING
            elif mode == STRING:
                if byte == _BACKSLASH:
                    mode = ESCAPE
                elif byte == _QUOTE:
                    mode = INSIDE
                    if depth == 0:
                        out[written] = _CLOSE_OBJECT
                        written += 1
                        ended = True
            elif mode == INSIDE:
                if byte == _QUOTE:
                    mode = STRING
                elif opens:
                    depth += 1
                elif closes:
                    depth -= 1
                    ended = depth == 0
        if ended:
            out[written] = _LF
            written += 1
            count += 1
            mode = BETWEEN
            if single:
                break
    state[DEPTH], state[MODE], state[COUNT], state[LAST] = depth, mode, count, last
    return at, written
