"""Writes a training's output, so that whatever shows in it as complete is whole."""

import re
import shutil
import uuid
import zlib
from pathlib import Path
from typing import Any

from qlorajob.api.plan import Owner, Place
from qlorajob.api.reasons import Reason
from qlorajob.api.report import Report
from qlorajob_supervisor.protocol.channel import Diagnosed
from qlorajob_trainer.storage import documents
from qlorajob_trainer.storage.claim import Claim
from qlorajob_trainer.storage.documents import CheckpointManifest, TrainingIdentity
from qlorajob_trainer.storage.folder import STAGING_FOLDER, FolderStore
from qlorajob_trainer.storage.store import Store

REPORT_FILE = "report.json"
CHECKPOINT_FILE = "checkpoint.json"
# Each result's folder, with the file that is put last.
RESULTS = {"adapter": "adapter_config.json", "merged": "config.json"}
_TRAINING_FILE = "training.json"


def open_store(place: Place, scratch: Path) -> Store:
    """Open a place and write to it at once, so that a wrong path or key costs no GPU time."""
    store: Store
    if place.scheme == "s3":
        from qlorajob_trainer.storage.s3 import S3Store

        store = S3Store(place, scratch)
    else:
        store = FolderStore(Path(place.path))
    probe = f".probe-{uuid.uuid4().hex}"
    try:
        store.write(probe, b"?")
    except (FileExistsError, NotADirectoryError):
        raise Diagnosed(Reason.OUTPUT_CONFLICT, f"{place} is a file, or is below one") from None
    store.remove(probe)
    return store


class OutputWriter:
    def __init__(self, store: Store, owner: Owner, fingerprint: dict[str, Any]) -> None:
        """Claim an empty output for this training, or check that it is this training's already."""
        self.store = store
        self._require_ours(fingerprint)  # first, so that a stranger never displaces the job that it belongs to
        self.claim = Claim(store, owner)
        self._require_ours(fingerprint)
        store.write(_TRAINING_FILE, documents.encode(TrainingIdentity(fingerprint=fingerprint)))
        store.remove(STAGING_FOLDER)

    def close(self) -> None:
        shutil.rmtree(self.store.staging, ignore_errors=True)
        self.claim.release()

    def stage(self, name: str) -> Path:
        folder = self.store.staging / name
        folder.mkdir(parents=True)
        return folder

    def has(self, result: str) -> bool:
        return self.store.read(f"{result}/{RESULTS[result]}") is not None

    def finished_report(self) -> Report | None:
        return documents.read(self.store, REPORT_FILE, Report) if self.has("adapter") else None

    def commit(self, result: str, staged: Path) -> None:
        self.claim.check()
        self.store.put_folder(staged, result, RESULTS[result])

    def commit_file(self, name: str, content: bytes) -> None:
        self.claim.check()
        self.store.write(name, content)

    def commit_checkpoint(self, staged: Path, step: int, history: dict[str, Any], keep: int) -> None:
        files = {path.name: _checksum(path) for path in staged.iterdir()}
        manifest = CheckpointManifest(step=step, files=files, history=history)
        (staged / CHECKPOINT_FILE).write_bytes(documents.encode(manifest))
        self.claim.check()
        self.store.put_folder(staged, _checkpoint_key(step), CHECKPOINT_FILE)
        steps = self._steps_newest_first()
        # One that is newer than this was passed over as damaged.
        kept = [each for each in steps if each <= step and self._was_committed(each)][:keep]
        for each in set(steps) - set(kept):
            self.store.remove(f"{_checkpoint_key(each)}/{CHECKPOINT_FILE}")
            self.store.remove(_checkpoint_key(each))

    def newest_whole_checkpoint(self) -> Path | None:
        committed = [_checkpoint_key(step) for step in self._steps_newest_first() if self._was_committed(step)]
        for key in committed:
            manifest = documents.read(self.store, f"{key}/{CHECKPOINT_FILE}", CheckpointManifest)
            folder, files = self.store.get_folder(key), manifest.files if manifest else {}
            if files and all((folder / n).is_file() and _checksum(folder / n) == crc for n, crc in files.items()):
                return folder
            print(f"qlorajob: passing over the damaged {key}")
        if committed:
            raise Diagnosed(Reason.CHECKPOINT_CORRUPT, "every checkpoint in the output is damaged")
        return None

    def _require_ours(self, fingerprint: dict[str, Any]) -> None:
        if not {*RESULTS, "checkpoints", REPORT_FILE} & set(self.store.children("")):
            return
        if not (identity := documents.read(self.store, _TRAINING_FILE, TrainingIdentity)):
            raise Diagnosed(Reason.OUTPUT_CONFLICT, "the output holds results that qlorajob did not write")
        theirs = identity.fingerprint
        if differences := [key for key in fingerprint | theirs if fingerprint.get(key) != theirs.get(key)]:
            message = f"the output holds a training with a different {', '.join(differences)}"
            raise Diagnosed(Reason.OUTPUT_CONFLICT, message)

    def _was_committed(self, step: int) -> bool:
        return CHECKPOINT_FILE in self.store.children(_checkpoint_key(step))

    def _steps_newest_first(self) -> list[int]:
        names = self.store.children("checkpoints")
        return sorted((int(name[5:]) for name in names if re.fullmatch(r"step-\d+", name)), reverse=True)


def _checkpoint_key(step: int) -> str:
    return f"checkpoints/step-{step}"


def _checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(2**22):
            checksum = zlib.crc32(block, checksum)
    return checksum
