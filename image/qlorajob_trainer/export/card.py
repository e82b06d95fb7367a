"""Writes the model card and its plot of the loss."""

import html
import json
from pathlib import Path

import numpy as np
from huggingface_hub import ModelCard, ModelCardData

from qlorajob.api.plan import Plan
from qlorajob.api.report import Report

CARD_FILE, PLOT_FILE = "README.md", "loss.svg"
_WIDTH, _HEIGHT, _MARGIN = 640, 320, 50
_MAX_POINTS = 500
_MARKUP = {ord(mark): f"&#{ord(mark)};" for mark in "|`*[]\\\n"}  # so that Markdown shows users' text as it is
_TAGS = ["lora", "qlora", "qlorajob"]


def write(plan: Plan, report: Report, folder: Path) -> None:
    """Write both files into an adapter's folder. They may be published, so they name no bucket, host or path."""
    base_model = None if plan.model_is_folder else plan.model
    on_the_hub = list(dict.fromkeys(place.name for place, _ in plan.sources() if place.scheme == "hf"))
    dataset = on_the_hub if on_the_hub[1:] else next(iter(on_the_hub), None)
    metadata = ModelCardData(library_name="peft", base_model=base_model, datasets=dataset, tags=_TAGS)
    before, after = report.eval_loss_before, report.eval_loss_after
    facts = {
        "Base model": Path(plan.model).name if plan.model_is_folder else f"{plan.model}@{report.model_revision}",
        "Quantisation": f"{'none' if report.bits == 16 else f'{report.bits} bits'}, computing in {report.precision}",
        "LoRA": f"rank {plan.lora.rank}, alpha {plan.lora.alpha}, on {', '.join(plan.lora.target_modules)}",
        "Steps": f"{len(report.losses)} of {plan.training.batch_size} examples",
        "Learning rate": f"{plan.training.learning_rate:g}, {plan.training.schedule}",
        "Rows": f"{report.rows_read} read, {report.rows_truncated} truncated, {report.rows_skipped} skipped",
        "Chat template arguments": json.dumps(plan.chat_template_args or {}, ensure_ascii=False),
        "Held-out loss": "not measured" if before is None else f"{before:.4f} before, {after:.4f} after",
    }
    facts |= _of_the_recipe(plan, report)
    table = "\n".join(f"| {key} | <code>{html.escape(fact).translate(_MARKUP)}</code> |" for key, fact in facts.items())
    introduction = f"# {plan.owner.name}\n\nFine-tuned with {'LoRA' if report.bits == 16 else 'QLoRA'} by qlorajob."
    body = f"{introduction}\n\n| | |\n|---|---|\n{table}\n\n![The loss at each step]({PLOT_FILE})\n"
    ModelCard(f"---\n{metadata.to_yaml()}\n---\n\n{body}").save(folder / CARD_FILE)
    (folder / PLOT_FILE).write_text(_plot(report.losses), encoding="utf-8")


def _of_the_recipe(plan: Plan, report: Report) -> dict[str, str]:
    facts = {}
    if plan.adapter:
        facts["Starting adapter"] = plan.adapter.name if plan.adapter.scheme == "hf" else "one that is not on the hub"
    if plan.objective.type != "sft":
        facts["Objective"] = json.dumps(plan.objective.to_wire())
    if report.eval_reward_accuracy is not None:
        facts["Held-out reward accuracy"] = f"{report.eval_reward_accuracy:.1%}"
    if report.adapter_step not in (None, len(report.losses)):
        facts["Saved step"] = f"{report.adapter_step}, which had the lowest held-out loss"
    return facts


def as_merged(card: str) -> str:
    """Turn an adapter's card into the merged model's, which transformers loads without PEFT."""
    return card.replace("library_name: peft", "library_name: transformers", 1)


def _plot(losses: list[float]) -> str:
    points = [float(part.mean()) for part in np.array_split(np.array(losses), min(len(losses), _MAX_POINTS))]
    points *= 1 if points[1:] else 2  # a line needs two points
    top = max(points) or 1.0
    left, right, bottom = _MARGIN, _WIDTH - _MARGIN // 2, _HEIGHT - _MARGIN
    xs, ys = np.linspace(left, right, len(points)), bottom - np.array(points) / top * (bottom - _MARGIN // 2)
    line = " ".join(f"{x:.1f},{y:.1f}" for x, y in zip(xs, ys, strict=True))
    return f"""<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {_HEIGHT}" font-family="sans-serif">
        <rect width="{_WIDTH}" height="{_HEIGHT}" fill="white"/>
        <path d="M{left} {_MARGIN // 2}V{bottom}H{right}" fill="none" stroke="gray"/>
        <polyline points="{line}" fill="none" stroke="steelblue" stroke-width="2"/>
        <g font-size="12" text-anchor="end">
        <text x="{left - 6}" y="{_MARGIN // 2 + 4}">{top:.3g}</text><text x="{left - 6}" y="{bottom + 4}">0</text>
        <text x="{left + 3}" y="{bottom + 18}">1</text><text x="{right}" y="{bottom + 18}">{len(losses)}</text>
        <text x="{(left + right) // 2}" y="{bottom + 32}" text-anchor="middle">training loss by step</text>
        </g></svg>\n"""
