"""For each of StepTimer's verdicts, the option of ours that helps."""

from stocklstm.data.module import StockDataModule


def advice_for(data: StockDataModule, accelerator: str) -> dict[str, str]:
    if data.labels_per_sequence == 1:
        compute = "Share windows with --data.labels_per_sequence=42. It changes the objective; see docs/training.md."
    elif accelerator == "cuda":
        compute = "The GPU is the limit. `stocklstm doctor` tries --model.layout and --data.micro_batch_size."
    else:
        compute = "The CPU is the limit. Use a GPU or a smaller --model.hidden_size; `stocklstm doctor` tunes the rest."
    validation = "Raise --trainer.check_val_every_n_epoch."
    if data.scoring == "exact":  # a stride saves nothing in shared scoring, which computes every date anyway
        shared = " Or score shared windows, with --data.scoring=shared." if data.labels_per_sequence > 1 else ""
        validation = f"Raise --data.val_stride or --trainer.check_val_every_n_epoch.{shared}"
    return {
        "input": "Put --data.cache_dir on a fast local disk, and leave enough memory free to hold the panel.",
        "transfer": "The panel did not fit on the GPU. Use fewer --data.features, or a GPU with more memory.",
        "overhead": "Raise --data.batch_size or lower --data.min_steps_per_epoch; `stocklstm doctor` shows how far.",
        "compute": compute,
        "logging": "Raise --trainer.log_every_n_steps, or remove a slow logger from trainer.logger.",
        "checkpoint": "Put --trainer.default_root_dir on a faster disk, or raise --checkpoint_minutes.",
        "validation": validation,
        "setup": "The run was short beside its start. Imports take seconds, and `stocklstm prepare` converts ahead.",
    }
