"""The output folder: locking it for one run, locating its state, and publishing files into it."""

import contextlib
import fcntl
import hashlib
import json
import math
import os
import re
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from .. import storage
from ..errors import InputError, ShardwiseError
from . import manifest as manifests
from .card_file import CARD, install_card
from .disks import copy_to_disk, is_full, naming_full_disk
from .manifest import FOLDERS, SPLITS, TAKEDOWNS, FileEntry, Manifest

REPORT = "report.html"

_STATE_FOLDER = ".shardwise"
# What a file system or a file manager may leave in a folder that is otherwise empty.
_LITTER = {"lost+found", ".DS_Store", "Thumbs.db", "desktop.ini"}
_PUBLISHED_NAME = re.compile(rf"\.?(?:({'|'.join(SPLITS)})-)?(\d{{8,}})-(\d{{12}})-[0-9a-f]{{16}}\..+")
_COPIES_AT_ONCE = 16  # A move within S3 is a copy on the server, so several can run side by side.


def name_hash(*texts: str) -> str:
    """A hash that is part of stored names. If it changed, existing outputs would lose their state."""
    return hashlib.sha256(repr(texts).encode(errors="backslashreplace")).hexdigest()[:16]


def _private_name(output: str) -> str:
    """The name of an output's subfolder in a folder that it shares with other outputs."""
    return f"shardwise-{name_hash(output)}"


class Place(NamedTuple):
    """Where in the input a published file starts, and the split that it holds."""

    source: int
    record: int
    split: str | None = None


def place_of(path: str) -> Place:
    """The place that `published_name` wrote into a file's name."""
    if not (found := _PUBLISHED_NAME.fullmatch(path.partition("/")[2])):
        raise InputError(f"The manifest lists {path}, which is not a name that Shardwise gives.")
    return Place(int(found[2]), int(found[3]), found[1])


def published_name(place: Place, checksum: str, suffix: str) -> str:
    """A name that sorts by split and then by the start in the input, and changes with the file's content."""
    prefix = f"{place.split}-" if place.split else ""
    return f"{prefix}{place.source:08d}-{place.record:012d}-{checksum.partition(':')[2][:16]}.{suffix}"


def token_files_checksum(checksums: Iterable[str]) -> str:
    """One checksum to name all token files of a data file, as Megatron needs them to share a stem."""
    return f"both:{name_hash(*checksums)}"


def is_data_file(uri: str) -> bool:
    """Whether it has the folder and the name of an output's data file."""
    folder, _, name = uri.rpartition("/")
    return folder.endswith("/data") and _PUBLISHED_NAME.fullmatch(name) is not None


def built_or_published(built: str, published: str) -> str:
    """Where a finished file is now: it stays in the work folder until a run publishes it."""
    return built if storage.info(built) else published


class Output:
    """An output folder, with Shardwise's own state in its subfolder `.shardwise`.

    A run holds `claim` while it works, and builds its files in `work`. `publish` first writes down a plan,
    which is the next manifest and the moves that it needs, and then carries it out. If the run is killed in
    between, the next `claim` finishes the plan. The old manifest stays valid until it is replaced.
    """

    def __init__(self, location: str, work_dir: str | None = None) -> None:
        self.uri = storage.writable(location, "output")
        self._state_folder = storage.join(self.uri, _STATE_FOLDER)
        self._manifest = storage.join(self.uri, manifests.NAME)
        self._next_manifest = storage.join(self._state_folder, "next-manifest.json")
        self._next_moves = storage.join(self._state_folder, "next-moves.json")
        self._next_report = storage.join(self._state_folder, f"next-{REPORT}")
        self._next_card = storage.join(self._state_folder, f"next-{CARD}")
        self._incoming = storage.join(self._state_folder, "incoming")
        self._lease = storage.join(self._state_folder, "lease")
        self.signature_list = storage.join(self._state_folder, "signatures.json")
        name = _private_name(self.uri)
        # A given work folder may be shared with other outputs and programs, so use a subfolder of it.
        if work_dir:
            self.work = storage.join(storage.writable(work_dir, "work folder"), name)
        else:
            self.work = f"{self._state_folder}/work"
        cache = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
        # The lock and the state database must be on a local disk, even if the output is not.
        self.local = self._state_folder if storage.is_local(self.uri) else os.path.join(cache, name)
        self.manifest: Manifest | None = None
        self.saved_card: str | None = None  # Where publishing put a README.md that the user had written.
        self._untouched: set[str] = set()
        # On S3, this raises an error if another run has taken over the lease.
        self.confirm_claim: Callable[[], None] = lambda: None

    def exists(self) -> bool:
        return storage.is_folder(self._state_folder) or storage.info(self._manifest) is not None

    def refuse_if_foreign(self) -> None:
        try:
            if storage.is_local(self.uri) and storage.info(self.uri):
                raise InputError(f"The output {self.uri} is a file. Give a folder.")
            names = set(storage.names(self.uri)) - _LITTER
        except PermissionError as error:
            raise InputError(f"Cannot read the output {self.uri}: {error.strerror}.") from None
        if names and _STATE_FOLDER not in names and not manifests.read_manifest(self._manifest):
            raise InputError(
                f"{self.uri} is not empty and is not a Shardwise output (it holds {min(names)!r}). "
                "Choose a new or empty folder."
            )

    def refuse_if_unlisted(self) -> None:
        """Refuse to keep missing sources without a manifest, since publishing would delete their files."""
        if not self.manifest and any(map(_PUBLISHED_NAME.fullmatch, storage.names(f"{self.uri}/data"))):
            raise InputError(
                f"{self.uri} has data files but no {manifests.NAME}, so nobody can tell which sources are "
                "gone. Restore that file. A run without --keep-missing would replace the data files."
            )

    @contextlib.contextmanager
    def claim(self) -> Iterator[None]:
        """Lock the folder for one run. A killed run frees its lock at once, and its S3 lease expires."""
        self.refuse_if_foreign()
        with contextlib.ExitStack() as stack:
            with _writing_to(self.local if self.local != self._state_folder else self.uri):
                os.makedirs(self.local, exist_ok=True)
                lock = os.open(os.path.join(self.local, "lock"), os.O_CREAT | os.O_RDWR, 0o666)
            stack.callback(os.close, lock)
            # Try a few times, because `status` takes the lock for an instant to see whether a run is alive.
            if not any(_try_lock(lock, fcntl.LOCK_EX, wait) for wait in (0, 0.1, 0.2)):
                raise InputError(f"Another run is using {self.uri}. Wait for it, or stop it.")
            if not storage.is_local(self.uri):
                from ..storage.lease import Lease  # slow to import

                with _writing_to(self.uri):
                    lease = stack.enter_context(Lease(self._lease, self.uri, _id_of_lock(lock)))
                self.confirm_claim = lease.confirm
            self._load()
            self._finish_publishing()
            yield

    def in_use(self) -> bool:
        if not storage.is_local(self.uri):
            from ..storage.lease import is_held

            return is_held(self._lease)
        try:
            with open(os.path.join(self.local, "lock"), "rb") as lock:
                return not _try_lock(lock.fileno(), fcntl.LOCK_SH)
        except FileNotFoundError:
            return False

    def take_over_work(self, origin: str) -> None:
        """In a given work folder, move the files of this output that are still under its old address.

        They stay if an output is still at `origin`, since this one is then a copy. It is safe to repeat.
        """
        old = storage.join(self.work.rpartition("/")[0], _private_name(origin))
        if storage.is_folder(old) and not Output(origin).exists():
            for uri in storage.unchanged_since(old, math.inf):
                storage.move(uri, self.work + uri.removeprefix(old))
            storage.remove_folder(old)

    def is_untouched(self, path: str) -> bool:
        """Whether a file is in the manifest and has not been written to since."""
        return path in self._untouched

    def has_untouched_data(self, manifest: Manifest) -> bool:
        """Whether every data file `is_untouched`. It is for an output that is read without a `claim`."""
        self._load(manifest)
        return all(self.is_untouched(file.path) for file in manifest.data)

    def is_reported(self, manifest: Manifest) -> bool:
        """Whether a report is published, with a manifest that differs from this one only in `run`."""
        return (
            self.manifest is not None
            and self.manifest == manifest.model_copy(update={"run": self.manifest.run})
            and storage.info(storage.join(self.uri, REPORT)) is not None
        )

    def stage_report(self, page: str | None) -> None:
        """Store the report that the next `publish` installs. With None, it keeps the current report."""
        self.confirm_claim()
        if page is None:
            storage.remove(self._next_report)
        else:
            with naming_full_disk(self.uri):
                storage.write_bytes(self._next_report, page.encode())

    def stage_card(self, card: str) -> None:
        """Store the data card that the next `publish` installs."""
        self.confirm_claim()
        with naming_full_disk(self.uri):
            storage.write_bytes(self._next_card, card.encode())

    def remove_leftovers(self) -> None:
        """Delete the report that a killed run was writing or had staged, since it quotes records."""
        storage.remove(self._next_report)
        for name in storage.names(self._state_folder):
            if name.endswith(".partial"):
                storage.remove(storage.join(self._state_folder, name))

    def publish(self, manifest: Manifest, built: Mapping[str, str]) -> None:
        """Move new files in and delete outdated ones. `built` maps published paths to work files.

        Any file of the manifest that is not in `built` must be published already.
        """
        self._load(self.manifest)  # Files may have been touched during the run.
        new = [entry for entry in manifest.files() if not self.is_untouched(entry.path)]
        self.confirm_claim()
        # All that takes space comes first, so that a full disk leaves the published files as they are.
        with naming_full_disk(self.uri, sum(entry.size for entry in new)):
            try:
                waiting = {entry.path: built[entry.path] for entry in new if entry.path in built}
                copies = self._copy_to_output_disk(waiting)
                # Relative paths are stored, so that a copy of the folder never moves the original's files.
                moves = {
                    path: origin.removeprefix(f"{self._state_folder}/")
                    for path, origin in {**built, **copies}.items()
                }
                self.confirm_claim()
                storage.write_blocks(self._next_manifest, manifest.blocks())
                storage.write_bytes(self._next_moves, json.dumps(moves).encode())
            except OSError:
                if storage.is_local(self.uri):
                    self._forget_plan()
                raise
        self._finish_publishing(manifest)
        if self.manifest is not manifest:
            raise ShardwiseError(f"Finished files vanished from {self.work} before publishing. Run again.")
        for path in copies:
            storage.remove(built[path])

    def _copy_to_output_disk(self, new: Mapping[str, str]) -> dict[str, str]:
        """Copy files from another disk to where a rename can publish them. Returns the copies by path."""
        if not storage.is_local(self.uri):
            return {}
        for folder in FOLDERS:
            os.makedirs(storage.join(self.uri, folder), exist_ok=True)
        if self.work.startswith(f"{self._state_folder}/"):
            return {}
        os.makedirs(self._incoming, exist_ok=True)
        copies = {path: storage.join(self._incoming, str(n)) for n, path in enumerate(new)}
        return {
            path: copy
            for path, copy in copies.items()
            if storage.info(new[path]) and copy_to_disk(new[path], copy)
        }

    def _finish_publishing(self, manifest: Manifest | None = None) -> None:
        """Carry out the moves that `publish` wrote down, in this run or in one that was killed.

        Every step is safe to repeat. The old manifest's files stay in place until it has been replaced.
        """
        if storage.info(self._next_moves) is None:
            if storage.is_local(self.uri):
                storage.remove_folder(self._incoming)  # A run may have been killed while it copied.
            return
        with naming_full_disk(self.uri):
            try:
                with contextlib.suppress(InputError, ValueError):  # A run replaces a plan that is damaged.
                    if manifest := manifest or manifests.read_manifest(self._next_manifest):
                        self._move_in(manifest, json.loads(storage.read_bytes(self._next_moves)))
            except OSError as error:
                if is_full(error):  # A plan that was kept would fail every later run, even a smaller one.
                    self.retire()
                    self._forget_plan()
                raise
        self.confirm_claim()
        self.retire()
        self._forget_plan()

    def _forget_plan(self) -> None:
        storage.remove(self._next_moves)
        storage.remove(self._next_manifest)
        if storage.is_local(self.uri):
            storage.remove_folder(self._incoming)

    def _move_in(self, manifest: Manifest, built: Mapping[str, str]) -> None:
        """Move the new files in. Only if all listed files are then present is the manifest replaced."""
        # List the work folder once. Otherwise each run would ask S3 about every file published before.
        waiting = storage.unchanged_since(self.work, math.inf)

        def move_in(entry: FileEntry) -> bool:
            origin, target = built.get(entry.path, ""), storage.join(self.uri, entry.path)
            if origin.startswith(("work/", "incoming/")):
                origin = storage.join(self._state_folder, origin)
            if self.is_untouched(entry.path):
                if origin in waiting:
                    storage.remove(origin)
                return True
            if origin and storage.info(origin):
                storage.move(origin, target)
            return (file := storage.info(target)) is not None and file.size == entry.size

        with ThreadPoolExecutor(_COPIES_AT_ONCE) as threads:
            inside_s3 = not (storage.is_local(self.work) or storage.is_local(self.uri))
            complete = all((threads.map if inside_s3 else map)(move_in, manifest.files()))
        if complete:
            self.confirm_claim()
            if storage.info(self._next_card):
                saved = install_card(self.uri, storage.read_bytes(self._next_card), self._state_folder)
                self.saved_card = saved or self.saved_card
                storage.remove(self._next_card)
            if storage.info(self._next_report):
                storage.move(self._next_report, storage.join(self.uri, REPORT))
            if storage.is_local(self.uri):
                os.utime(self._next_manifest)  # A file that is newer than the manifest counts as touched.
                storage.move(self._next_manifest, self._manifest)
            else:
                storage.write_blocks(self._manifest, manifest.blocks())
            self._load(manifest)

    def _load(self, known: Manifest | None = None) -> None:
        """Set `manifest`, and find which of its files are untouched.

        A manifest that is `known` is not read again, since that takes seconds with many sources.
        """
        self.manifest = known or manifests.read_manifest(self._manifest)
        self._untouched = set()  # If the manifest's file is gone, the files that it lists may be gone too.
        if self.manifest and (file := storage.info(self._manifest)):
            sizes: dict[str, int] = {}
            for folder in FOLDERS:
                sizes |= storage.unchanged_since(storage.join(self.uri, folder), file.modified)
            self._untouched = {
                entry.path
                for entry in self.manifest.files()
                if sizes.get(storage.join(self.uri, entry.path)) == entry.size
            }

    def retire(self) -> None:
        """Delete the files that the manifest does not list, but only those with names that we gave.

        A takedown is never deleted, since it must outlast the loss of the manifest.
        """
        for path in self.unlisted(self.manifest.files() if self.manifest else []):
            folder, _, name = path.partition("/")
            if folder != TAKEDOWNS and _PUBLISHED_NAME.fullmatch(name):
                storage.remove(storage.join(self.uri, path))

    def unlisted(self, entries: list[FileEntry]) -> list[str]:
        present = {
            f"{folder}/{name}"
            for folder in FOLDERS
            for name in storage.names(storage.join(self.uri, folder))
            if name not in _LITTER
        }
        return sorted(present - {entry.path for entry in entries})


@contextlib.contextmanager
def _writing_to(uri: str) -> Iterator[None]:
    try:
        yield
    except (PermissionError, NotADirectoryError, FileExistsError, FileNotFoundError) as error:
        raise InputError(f"Cannot write to {uri}: {error.strerror}.") from None


def _id_of_lock(lock: int) -> str:
    """A random id kept in the lock file, by which a run recognises the lease of its killed predecessor."""
    if not os.pread(lock, 32, 0):
        os.pwrite(lock, uuid.uuid4().hex.encode(), 0)
    return os.pread(lock, 32, 0).decode(errors="replace")


def _try_lock(handle: int, kind: int, after: float = 0) -> bool:
    time.sleep(after)
    try:
        fcntl.flock(handle, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
