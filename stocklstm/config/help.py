"""Each command's --help, from the options' declarations."""

from stocklstm import console
from stocklstm.config.commands import COMMANDS
from stocklstm.config.declaration import Option, Options
from stocklstm.config.options import SECTIONS
from stocklstm.config.policies import SCORING, Rule
from stocklstm.config.yaml_text import as_argument

# A report takes most options from its run. These say where the data is now, which stocks are judged, and how
# the model is run here.
USED_BY_REPORT = (
    "threads",
    "data.path",
    "data.cache_dir",
    "data.min_price",
    "data.min_market_cap",
    "data.common_stocks",
    "data.universe",
    "data.scoring",
    "model.network",
    "model.kernel",
    "trainer.accelerator",
)
_ON_REPORT = (
    "RUN is a run folder, runs/NAME, a walk-forward folder, or a file of predictions.\n"
    "A file of predictions needs --data.path, and takes --config and the data. keys that say how to read it."
)


def help_text(command: str) -> str:
    """A command accepts every key of a config, so that all can share a file. Its help lists only the keys it uses."""
    own = COMMANDS[command].own
    name = " ".join(filter(None, [command, COMMANDS[command].subject]))
    lines = [
        f"usage: stocklstm {name} [--config FILE]... [--KEY VALUE]... [--print_config]",
        "Later configs and options override earlier ones, and all of them override a checkpoint's.",
        "Write a list as --KEY a b, or as --KEY=[a,b].",
    ]
    if command == "report":
        lines.append(_ON_REPORT)
    lines += _section_lines(command, own, own.declared())
    for section in SECTIONS:
        declared = {key: option for key, option in section.declared().items() if key not in own.declared()}
        used = {key: option for key, option in declared.items() if _is_used(command, key, option)}
        lines += _section_lines(command, section, used)
    return "\n".join(lines).replace("`", "")


def _is_used(command: str, key: str, option: Option) -> bool:
    return key in USED_BY_REPORT if command == "report" else command in option.policy.commands


def _section_lines(command: str, section: type[Options], options: dict[str, Option]) -> list[str]:
    if not options:
        return []
    lines = [f"\n{section.__doc__}"]
    for key, option in options.items():
        lines.append(console.labelled(f"  --{key} ", option.meaning + _default(command, option), indent=32))
    return lines


def _default(command: str, option: Option) -> str:
    is_from_checkpoint = command in (*SCORING, "report") and option.policy.scoring is not Rule.IGNORED
    if is_from_checkpoint or option.default in (None, (), [], {}):
        return ""
    return f" Default: {as_argument(option.default)}."
