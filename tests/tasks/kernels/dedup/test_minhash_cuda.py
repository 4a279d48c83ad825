"""The CUDA kernel against the CPU's: on a GPU where there is one, and always through the host shim."""

import ctypes
import importlib.util
import random
import shutil
import subprocess
import sys
import unicodedata
from pathlib import Path

import numpy as np
import pytest
from alphabets import SCRIPTS

from shardwise.tasks.kernels.dedup import minhash, minhash_cuda, parts
from shardwise.tasks.kernels.dedup.minhash_cuda import OPTIONS, SEGMENT, SOURCE, TILE, Signer
from shardwise.tasks.kernels.text.characters import CODE_POINTS

PROSE = {
    "english": "The Quick brown fox's 42 jumps — over “lazy” dogs, ﬁne. ",
    "german": "Größere Straßen führen über die Brücke. ",
    "vietnamese": "Tiếng Việt có nhiều dấu thanh được viết rõ. ",
    "russian": "Съешь ещё этих мягких французских булок. ",
    "arabic": "الكِتَابُ عَلَى الطاولة ﷺ ١٢٣ ",
    "hindi": "हिन्दी भाषा में लिखा गया वाक्य। ",
    "thai": "ภาษาไทยไม่มีช่องว่างระหว่างคำที่เขียน ",
    "korean": "한국어 문장은 띄어쓰기를 합니다. ",
    "japanese": "日本語の文章は、ＡＢＣやｶﾀｶﾅと㌖を含む。 ",
}


@pytest.fixture
def emulator(monkeypatch):
    if not shutil.which("g++") or sys.platform != "linux":
        pytest.skip("the host shim needs g++ on Linux")
    monkeypatch.setitem(sys.modules, "cupy", _EMULATOR)
    return _EMULATOR


_spec = importlib.util.spec_from_file_location("cupy", Path(__file__).parents[3] / "stand_ins/cupy.py")
_EMULATOR = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(_EMULATOR)


@pytest.fixture(params=["emulated", pytest.param("gpu", marks=pytest.mark.gpu)])
def signer(request):
    if request.param == "emulated":
        request.getfixturevalue("emulator")
    elif not pytest.importorskip("cupy").is_available():
        pytest.skip("needs a GPU")
    return Signer()


def compare(signer, batch, symbols=False):
    """Returns which texts the device left to the CPU."""
    expected = minhash.sign(*batch, symbols)
    signatures, unsure = signer.attempt(*batch, symbols)
    np.testing.assert_array_equal(signatures[~unsure], expected[~unsure])
    if unsure.any():
        np.testing.assert_array_equal(signer.sign(*batch, symbols), expected)
    return unsure


def numbered(count, start=0):
    return " ".join(map(str, range(start, start + count)))


@pytest.mark.parametrize("script", SCRIPTS)
def test_random_texts_in_each_script(signer, pack, script):
    rng, alphabet = random.Random(script), SCRIPTS[script]
    texts = [
        # Every word counts in so short a text, and the odd characters fall all over a segment.
        f"{numbered(9)}{' ' * rng.randrange(1, SEGMENT)}{''.join(rng.choices(alphabet, k=length))}"
        for length in [*range(12)] * 25
    ]
    texts += ["".join(rng.choices(alphabet + "  ", k=rng.randrange(400))) for _ in range(30)]
    for symbols in False, True:
        assert (~compare(signer, pack(texts), symbols)).sum() > 60


def test_every_code_point(signer, pack):
    # Short texts, as a wrong word seldom lowers a lane of a long one. Unassigned planes only in part.
    codes = [*range(0x20100), *range(0x2F800, 0x2FA20), *range(0xE0000, 0xE0200), *range(0, CODE_POINTS, 97)]
    texts = ["1".join(map(chr, codes[at : at + 24])) + f" {numbered(10)}" for at in range(0, len(codes), 24)]
    for symbols in False, True:
        assert not compare(signer, pack([*texts, chr(CODE_POINTS - 1)]), symbols).any()


def test_examples_get_the_signatures_of_the_cpu(signer, pack):
    texts = [PROSE[language] * times for language in PROSE for times in (0, 1, 9)] + ["e\u0301 + 1, " * 9]
    batch = pack(texts), pack(texts[::-1]), np.arange(len(texts), dtype=np.uint64)
    np.testing.assert_array_equal(parts.sign(*batch, signer.sign), parts.sign(*batch))


@pytest.mark.parametrize("language", PROSE)
def test_ordinary_prose_stays_on_the_device(signer, pack, language):
    texts = [" " * shift + PROSE[language] * 4 for shift in range(SEGMENT)]
    assert not compare(signer, pack(texts)).any()
    assert minhash.sign(*pack(texts)).all()


def test_only_texts_that_need_composing_go_to_the_cpu(signer, pack):
    composed = PROSE["vietnamese"] * 2
    signatures = signer.sign(*(batch := pack([composed, unicodedata.normalize("NFD", composed), "a"])))
    assert compare(signer, batch).tolist() == [False, True, False]
    assert (signatures[0] == signatures[1]).all()


def test_texts_of_megabytes_among_empty_and_short_ones(signer, pack):
    rng = random.Random(0)
    vocabulary = [*"".join(PROSE.values()).split(), *numbered(500).split()]
    texts = [" ".join(rng.choices(vocabulary, k=rng.choice([0, 0, 1, 9, 10, 11, 200]))) for _ in range(500)]
    texts[100] = " ".join(rng.choices(vocabulary, k=500_000))
    texts[101] = f"{numbered(5)} {'é1' * 700_000} {numbered(5)}"  # one word
    texts[300] = numbered(10).replace(" ", " " * 250_000)
    assert min(len(texts[n].encode()) for n in (100, 101, 300)) > 2_000_000
    assert not compare(signer, pack(texts)).any()


def test_texts_that_end_anywhere_near_the_edge_of_a_tile(signer, pack):
    for before in range(TILE - 16, TILE + 2):
        assert not compare(signer, pack([numbered(before), numbered(10, 5000), "", numbered(9)])).any()


@pytest.mark.parametrize("texts", [[], [""], ["", "", ""], ["?!"], ["one"], ["㌖" * 500]], ids=len)
def test_batches_with_no_words_or_the_most_possible(signer, pack, texts):
    assert not compare(signer, pack(texts)).any()
    assert signer.sign(*pack(texts)).shape == (len(texts), minhash.HASHES)


def test_malformed_bytes_give_what_the_cpu_gives(signer):
    rng, texts = random.Random(0), []
    for _ in range(600):
        text = bytearray(f"{numbered(8)} aé漢𠀀b {numbered(4)} 漢é𠀀".encode().rjust(rng.randrange(40, 80)))
        at = rng.randrange(len(text) + 1)
        text[at : at + rng.randrange(3)] = rng.choices(b"\x80\xbf\xc0\xc3\xe0\xf4\xff", k=rng.randrange(3))
        texts.append(bytes(text))
    texts += [b"a" * SEGMENT + b"\x80" * 3 * SEGMENT, b"\xf4\x90\x80\x80", b"\xf0\x9f"]
    batch = np.frombuffer(b"".join(texts), np.uint8), np.cumsum([0, *map(len, texts)])
    assert 300 < compare(signer, batch).sum() < 600


def test_offsets_may_start_anywhere_but_must_fit(signer, pack):
    data, offsets = pack([numbered(20, start) for start in range(5)])
    assert not compare(signer, (data, offsets[2:-1].astype(np.int32))).any()
    with pytest.raises(ValueError, match="ascending order"):
        signer.sign(data[:-1], offsets)


def test_batches_fit_the_free_device_memory(emulator, pack, monkeypatch):
    signer, memory = Signer(), emulator.memory
    monkeypatch.setattr(minhash_cuda, "_LEAST_ROOM", 0)
    monkeypatch.setattr(memory, "total", memory.used + 400_000)
    memory.peak = before = memory.used
    texts = ["㌖" * 1000] * 20 + [numbered(20_000)] + [""] * 400 + [numbered(12)] * 400
    assert np.flatnonzero(compare(signer, pack(texts))).tolist() == [20]
    assert 100_000 < memory.peak - before <= 200_000


def test_the_shim_shows_a_missing_barrier(emulator, pack, monkeypatch, tmp_path):
    broken = tmp_path / "broken.cu"
    broken.write_text(SOURCE.read_text().replace("__syncthreads();", ""))
    monkeypatch.setattr(minhash_cuda, "SOURCE", broken)
    with pytest.raises(AssertionError, match="not equal"):
        compare(Signer(), pack([numbered(3000)]))


def test_the_shim_refuses_wrong_arguments_and_a_barrier_that_some_threads_skip(emulator):
    code = 'extern "C" __global__ void some(int below) { if (threadIdx.x < below) __syncthreads(); }\n'
    kernel = emulator.RawModule(code=code).get_function("some")
    kernel((2,), (8,), (np.int32(8),))
    with pytest.raises(RuntimeError, match="missed a barrier"):
        kernel((2,), (8,), (np.int32(4),))
    with pytest.raises(RuntimeError, match="do not fit"):
        kernel((2,), (8,), (np.int64(8),))


def with_nvrtc(architecture, folder):
    """The compiler that CuPy uses, from NVIDIA's wheel."""
    found = [file for entry in sys.path for file in Path(entry).glob("nvidia/*/lib/libnvrtc.so.*")]
    if not found:
        pytest.skip("needs NVRTC: pip install nvidia-cuda-nvrtc")
    for builtins in found[0].parent.glob("libnvrtc-builtins.so.*"):
        ctypes.CDLL(builtins)
    nvrtc, program, size = ctypes.CDLL(found[0]), ctypes.c_void_p(), ctypes.c_size_t()

    def fetch(what):
        assert getattr(nvrtc, f"nvrtcGet{what}Size")(program, ctypes.byref(size)) == 0
        content = ctypes.create_string_buffer(size.value)
        assert getattr(nvrtc, f"nvrtcGet{what}")(program, content) == 0
        return content.raw

    assert nvrtc.nvrtcCreateProgram(ctypes.byref(program), SOURCE.read_bytes(), None, 0, None, None) == 0
    options = [option.encode() for option in (*OPTIONS, f"-arch={architecture}")]
    status = nvrtc.nvrtcCompileProgram(program, len(options), (ctypes.c_char_p * len(options))(*options))
    assert (status, fetch("ProgramLog").rstrip(b"\0").decode()) == (0, "")
    return fetch("CUBIN")


def with_nvcc(architecture, folder):
    if not shutil.which("nvcc"):
        pytest.skip("needs nvcc")
    command = ["nvcc", "-cubin", f"-arch={architecture}", "-Werror=all-warnings", *OPTIONS, SOURCE]
    subprocess.run([*command, "-o", folder / "minhash.cubin"], check=True)
    return (folder / "minhash.cubin").read_bytes()


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
@pytest.mark.parametrize("build", [with_nvrtc, with_nvcc])
def test_the_source_compiles_without_warnings(build, architecture, tmp_path):
    binary = build(architecture, tmp_path)
    assert binary.startswith(b"\x7fELF")
    assert all(name in binary for name in (b"count_words", b"hash_words", b"lower_lanes", b"store_lanes"))
