"""For each of StepTimer's verdicts, the option of ours that helps."""

from stocklstm.data.module import StockDataModule


def advice_for(data: StockDataModule, accelerator: str) -> dict[str, str]:
    return {
        "input": "Put --data.cache_dir on a fast local disk, and leave enough memory free to hold the panel.",
        "transfer": "The panel did not fit on the GPU. Use fewer --data.features, or a GPU with more memory.",
        "overhead": "Raise --data.batch_size or lower --data.min_steps_per_epoch; `stocklstm doctor` shows how far.",
        "compute": _advice_on_compute(data, accelerator),
        "logging": "Raise --trainer.log_every_n_steps, or remove a slow logger from trainer.logger.",
        "checkpoint": "Put --trainer.default_root_dir on a faster disk, or raise --checkpoint_minutes.",
        "validation": _advice_on_validation(data),
        "setup": "The run was short beside its start. Imports take seconds, and `stocklstm prepare` converts ahead.",
    }


def _advice_on_compute(data: StockDataModule, accelerator: str) -> str:
    if data.labels_per_sequence == 1:
        return "Share windows with --data.labels_per_sequence=42. It changes the objective; see docs/training.md."
    if accelerator == "cuda":
        return "The GPU is the limit. `stocklstm doctor` tries --model.layout and --data.micro_batch_size."
    return "The CPU is the limit. Use a GPU or a smaller --model.hidden_size; `stocklstm doctor` tunes the rest."


def _advice_on_validation(data: StockDataModule) -> str:
    if data.scoring != "exact":  # shared scoring computes every date anyway, so a stride would save nothing
        return "Raise --trainer.check_val_every_n_epoch."
    validate_less = "Raise --data.val_stride or --trainer.check_val_every_n_epoch."
    if data.labels_per_sequence == 1:
        return validate_less
    return f"{validate_less} Or score shared windows, with --data.scoring=shared."
