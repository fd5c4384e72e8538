"""The doctor's whole result, and its form in doctor.json."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from stocklstm.data.table import Table
from stocklstm.doctor.findings import Finding
from stocklstm.doctor.measurements import Measurements, Outcome
from stocklstm.storage import stamp
from stocklstm.training.assembly import Placement


@dataclass(frozen=True)
class Diagnosis:
    placement: Placement
    table: Table
    compared_settings: Mapping[str, Any]  # the options that affect speed, for `compare`
    measured: Measurements
    step_share: Mapping[str, float]  # by phase
    verdict: Mapping[str, Any]  # as in a run's summary
    findings: Sequence[Finding]

    @property
    def device_name(self) -> str:
        return self.placement.facts()["device_name"]

    def as_json(self) -> dict[str, Any]:
        """Users' programs read these keys, so none may be renamed or dropped."""
        measured = self.measured
        return {
            **stamp("doctor"),
            **self.placement.facts(),
            "settings": self.compared_settings,
            "kernel": measured.of_config.experiment.variant.kernel,
            "data": {
                "source": self.table.source,
                "synthetic": self.table.synthetic,
                "rows": self.table.rows,
                "fingerprint": self.table.fingerprint,
            },
            "samples_per_second": measured.of_config.speed.rate,
            "experiments": [_outcome_as_json(outcome) for outcome in measured.outcomes],
            "enough_batch_size": measured.enough_batch.batch_size,
            "faster_settings": measured.tuning.changes,
            "speedup": measured.tuning.speedup,
            "step_share": self.step_share,
            "verdict": self.verdict,
            "checks": [asdict(check) for check in measured.checks],
            "flops_per_second": measured.flops_per_second,
            "matmul_flops_per_second": measured.matmul_flops_per_second,
            "loader_samples_per_second": measured.loader_samples_per_second,
            "disk_bytes_per_second": measured.disk_bytes_per_second,
            "findings": [asdict(finding) for finding in self.findings],
            "not_measured": [{"varies": each.varies, "value": each.value} for each in measured.not_measured],
        }


def _outcome_as_json(outcome: Outcome) -> dict[str, Any]:
    return {
        "varies": outcome.varies,
        "value": outcome.experiment.value,
        **asdict(outcome.experiment.variant),
        "samples_per_second": outcome.speed.rate,
        "rounds": outcome.speed.rates,
        "ratio": outcome.ratio,
        "tie": outcome.against_config.is_tie,
        "step_seconds": outcome.step_seconds,
        "passes": outcome.micro_batches,
        "memory_bytes": outcome.speed.memory_bytes,
        "out_of_memory": outcome.speed.out_of_memory,
        "updates_per_epoch": outcome.updates_per_epoch,
    }
