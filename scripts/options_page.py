"""Write docs/options.md from the options' declarations: python scripts/options_page.py"""

from pathlib import Path

from stocklstm.config.commands import COMMANDS
from stocklstm.config.declaration import Option, Options
from stocklstm.config.options import DataOptions, ModelOptions, ReadingOptions, RunOptions, TrainerOptions
from stocklstm.config.yaml_text import as_argument

INTRODUCTION = """\
# Options

Set a key in a YAML file or as `--section.key=value`. `--config` may be repeated, and later files and options override
earlier ones. `--print_config` shows the result. The defaults below apply with no config; the shipped ones are in
[Training](training.md).

A list is written the same ways for every option and command:

| written | means |
| --- | --- |
| `--factors a.csv b.csv`, or `--factors a.csv --factors b.csv` | these items, in place of a config's |
| `--factors=[a.csv,b.csv]`, and in a config `factors: [a.csv, b.csv]` | the same |
| `--costs 5,10` | the same, for numbers alone: text may hold a comma |
| `--data.exclude+=a` | one more item, after a config's or a checkpoint's |

A second list in brackets replaces the first, except in `report`, where it adds to it. `report` and `import`
take their run or weights before any list without brackets.

An option that takes text keeps it as typed, even `1e-3` or `007`. Only a bare `null` or `~` means no value.

| in a resume | means |
| --- | --- |
| fixed | Another value is refused. |
| may change | The checkpoint's value holds, unless you give another. |
| same data | It may change, if the table's fingerprint stays the same. |
| not taken | The checkpoint's value is not used. |

`trainer.accumulate_grad_batches` is set for you, from `data.batch_size`. `scripts/options_page.py` writes this page.
"""


def page() -> str:
    reading = ReadingOptions.declared()
    other_data = {key: option for key, option in DataOptions.declared().items() if key not in reading}
    parts = [
        INTRODUCTION,
        section(RunOptions, RunOptions.declared()),
        section(DataOptions, other_data),
        section(ReadingOptions, reading),
        section(ModelOptions, ModelOptions.declared()),
        section(TrainerOptions, TrainerOptions.declared()),
    ]
    for command in COMMANDS.values():
        if command.own.declared():
            parts.append(section(command.own, command.own.declared(), with_policies=False))
    return "\n".join(parts)


def section(kind: type[Options], options: dict[str, Option], with_policies: bool = True) -> str:
    """The class's docstring gives the title and, after a colon, a note."""
    title, _, note = str(kind.__doc__).partition(": ")
    header = ["key", "default", "meaning"]
    if with_policies:
        header += ["in a resume", "searchable"]
    rows = [header, ["---"] * len(header)]
    for key, option in options.items():
        row = [f"`{key}`", "" if option.default is None else as_argument(option.default), option.meaning]
        if with_policies:
            row += [option.policy.resume.value, "yes" if option.policy.searchable else "no"]
        rows.append(row)

    paragraphs = [f"## {title}\n"]
    if note:
        paragraphs.append(f"{note[0].upper()}{note[1:]}.\n")
    paragraphs.append("".join(f"| {' | '.join(row)} |\n" for row in rows))
    return "\n".join(paragraphs)


if __name__ == "__main__":
    (Path(__file__).parent.parent / "docs/options.md").write_text(page(), encoding="utf-8", newline="\n")
