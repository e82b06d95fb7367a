"""Writes a training's output, so that whatever shows in it as complete is whole."""

import re
from pathlib import Path
from typing import Any

from qlorajob.api.plan import Owner, Place
from qlorajob.api.reasons import Reason
from qlorajob.api.report import Report
from qlorajob_supervisor.protocol.channel import Diagnosed
from qlorajob_trainer.storage import checksums, documents, probe
from qlorajob_trainer.storage.claim import Claim
from qlorajob_trainer.storage.documents import CheckpointManifest, ResultChecksums, TrainingIdentity
from qlorajob_trainer.storage.folder import STAGING_FOLDER, FolderStore
from qlorajob_trainer.storage.store import Store

REPORT_FILE = "report.json"
CHECKPOINT_FILE = "checkpoint.json"
# Each result's folder, with the file that is put last.
RESULTS = {"adapter": "adapter_config.json", "merged": "config.json", "gguf": "Modelfile"}
GGUF_FILE = "adapter.gguf"
MODELFILE_HEADING = "# Written by qlorajob."
_TRAINING_FILE, _CHECKSUMS_FILE = "training.json", "checksums.json"
_WEIGHTS = {"adapter": "adapter_model.safetensors", "merged": checksums.INDEX_FILE}
# People edit a result's model card, and that is no damage.
_FREE_TO_EDIT = ("README.md", "loss.svg")


def open_store(place: Place, scratch: Path) -> Store:
    """Open a place and try each operation at once, so that a wrong path, key or mount costs no GPU time."""
    if place.scheme == "file":
        return FolderStore(Path(place.path), scratch, probe.try_volume(Path(place.path)))
    from qlorajob_trainer.storage.bucket import BucketStore

    store, key = BucketStore(place, scratch), probe.new_name()
    store.write(key, b"?")
    try:
        store.read(key)
    finally:
        store.remove(key)
    return store


def recipe_in(store: Store) -> int:
    """Return the recipe that the training in an output began with, or the newest one if it has no results yet."""
    begun = documents.read(store, _TRAINING_FILE, TrainingIdentity) if _has_results(store) else None
    if begun and begun.recipe > documents.RECIPE:
        raise Diagnosed(Reason.OUTPUT_CONFLICT, f"a newer trainer began the output, with the recipe {begun.recipe}")
    return begun.recipe if begun else documents.RECIPE


def _has_results(store: Store) -> bool:
    """A gguf/ alone does not count, since people keep their own conversions under that name."""
    return bool({"adapter", "merged", "checkpoints", REPORT_FILE} & set(store.children("")))


def has_our_modelfile(store: Store) -> bool:
    return (store.read(f"gguf/{RESULTS['gguf']}") or b"").startswith(MODELFILE_HEADING.encode())


def require_replaceable_gguf(store: Store) -> None:
    """Fail if gguf/ holds a file that writing the folder would remove, such as a base model."""
    others = set(store.children("gguf")) - {GGUF_FILE, RESULTS["gguf"]}
    if name := min((name for name in others if not name.startswith(".")), default=None):
        problem = f"the output holds gguf/{name}, which qlorajob did not write and would remove"
        raise Diagnosed(Reason.OUTPUT_CONFLICT, f"{problem}; move it out of gguf/")


class OutputWriter:
    def __init__(self, store: Store, owner: Owner, identity: TrainingIdentity) -> None:
        """Claim an empty output for this training, or check that it is this training's already."""
        self.store, self.identity = store, identity
        self._require_ours(identity)  # first, so that a stranger never displaces the job that it belongs to
        self.claim = Claim(store, owner)
        self._require_ours(identity)
        # A finished training has no new facts, and may be an older trainer's. Not every volume can rewrite atomically.
        if REPORT_FILE not in store.children("") and store.read(_TRAINING_FILE) != documents.encode(identity):
            store.write(_TRAINING_FILE, documents.encode(identity))
        store.remove(STAGING_FOLDER)

    def close(self) -> None:
        self.store.discard_staged()
        self.claim.release()

    def stage(self, name: str) -> Path:
        folder = self.store.staging / name
        folder.mkdir(parents=True)
        return folder

    def is_whole(self, result: str) -> bool:
        """Say whether a result is there and undamaged. This reads all of it."""
        if self.store.read(f"{result}/{RESULTS[result]}") is None:
            return False
        folder = self.store.get_folder(result)
        if expected := self._checksums().results.get(result):
            damaged = [name for name in checksums.differing(folder, expected) if name not in _FREE_TO_EDIT]
        elif result not in _WEIGHTS:  # no older trainer wrote one
            return False
        else:
            damaged = checksums.malformed(folder, [_WEIGHTS[result], "tokenizer.json", "tokenizer_config.json"])
            damaged += checksums.differing(folder, self._last_saved_weights()) if result == "adapter" else []
        if damaged:
            print(f"qlorajob: {result}/{damaged[0]} is missing or damaged, so {result}/ is made again")
        return not damaged

    def finished_report(self) -> Report | None:
        """Return the report if the training is complete and its adapter whole."""
        report = documents.read(self.store, REPORT_FILE, Report)
        return report if report and self.is_whole("adapter") else None

    def withdraw_report(self) -> None:
        """Remove the report, so that the training no longer counts as complete."""
        self.claim.check()
        self.store.remove(REPORT_FILE)

    def commit(self, result: str, staged: Path) -> None:
        if result == "adapter":
            self._remove_gguf()
        results = self._checksums().results | {result: checksums.of(staged)}
        self.commit_file(_CHECKSUMS_FILE, documents.encode(ResultChecksums(results=results)))
        self.store.remove(f"{result}/{RESULTS[result]}")
        self.store.remove(result)  # an earlier one may have more shards
        self.store.put_folder(staged, result, RESULTS[result], self.claim.check)

    def commit_file(self, name: str, content: bytes) -> None:
        self.claim.check()
        self.store.write(name, content)

    def commit_checkpoint(self, staged: Path, step: int, history: dict[str, Any], keep: int) -> None:
        manifest = CheckpointManifest(step=step, files=checksums.of(staged), history=history)
        (staged / CHECKPOINT_FILE).write_bytes(documents.encode(manifest))
        self.store.put_folder(staged, _checkpoint_key(step), CHECKPOINT_FILE, self.claim.check)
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
            if files and not checksums.differing(folder, files):
                return folder
            print(f"qlorajob: passing over the damaged {key}")
        if committed:
            raise Diagnosed(Reason.CHECKPOINT_CORRUPT, "every checkpoint in the output is damaged")
        return None

    def _remove_gguf(self) -> None:
        """Remove what was converted from an adapter that is being replaced. A user's own conversion stays."""
        if "gguf" in self._checksums().results or has_our_modelfile(self.store):
            self.claim.check()
            self.store.remove(f"gguf/{RESULTS['gguf']}")
            self.store.remove(f"gguf/{GGUF_FILE}")

    def _checksums(self) -> ResultChecksums:
        return documents.read(self.store, _CHECKSUMS_FILE, ResultChecksums) or ResultChecksums()

    def _last_saved_weights(self) -> dict[str, int]:
        """Return the checksum of the weights in the last step's checkpoint, which are the adapter's too."""
        report = documents.read(self.store, REPORT_FILE, Report)
        key = f"{_checkpoint_key(len(report.losses) if report else 0)}/{CHECKPOINT_FILE}"
        manifest = documents.read(self.store, key, CheckpointManifest)
        return {name: crc for name, crc in (manifest.files if manifest else {}).items() if name == _WEIGHTS["adapter"]}

    def _require_ours(self, ours: TrainingIdentity) -> None:
        if not _has_results(self.store):
            return
        if not (theirs := documents.read(self.store, _TRAINING_FILE, TrainingIdentity)):
            raise Diagnosed(Reason.OUTPUT_CONFLICT, "the output holds results that qlorajob did not write")
        keys = ours.fingerprint | theirs.fingerprint
        differences = [key for key in keys if ours.fingerprint.get(key) != theirs.fingerprint.get(key)]
        if theirs.model_tensors not in (None, ours.model_tensors) and "model" not in differences:
            differences.insert(0, "model")
        differences += ["recipe"] * (theirs.recipe != ours.recipe)
        if differences:
            message = f"the output holds a training with a different {', '.join(differences)}"
            raise Diagnosed(Reason.OUTPUT_CONFLICT, message)

    def _was_committed(self, step: int) -> bool:
        """An empty manifest does not count, as a kill leaves one on a volume that cannot rename."""
        return bool(self.store.read(f"{_checkpoint_key(step)}/{CHECKPOINT_FILE}"))

    def _steps_newest_first(self) -> list[int]:
        names = self.store.children("checkpoints")
        return sorted((int(name[5:]) for name in names if re.fullmatch(r"step-\d+", name)), reverse=True)


def _checkpoint_key(step: int) -> str:
    return f"checkpoints/step-{step}"
