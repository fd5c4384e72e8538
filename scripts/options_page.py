"""Write docs/options.md from the options' declarations: python scripts/options_page.py"""

from pathlib import Path

from stocklstm.config.commands import COMMANDS
from stocklstm.config.declaration import Option, Options
from stocklstm.config.options import DataOptions, ModelOptions, ReadingOptions, RunOptions, TrainerOptions
from stocklstm.config.value_types import as_argument

INTRODUCTION = """\
# Options

Set an option on the command line, or in a YAML file that you pass with `--config`:

```bash
stocklstm fit --config cpu --config mine.yaml --model.hidden_size=32
```

```yaml
# mine.yaml
data:
  path: prices.csv
  look_back: 42
```

Later files and options override earlier ones. Add `--print_config` to see the result without running anything. The
defaults on this page apply when no config is given. [Training](training.md) lists the shipped configs.

## Writing values

Lists are written in the same ways for every option and command:

| you write | it means |
| --- | --- |
| `--factors a.csv b.csv`, or `--factors a.csv --factors b.csv` | These items replace a config's list. |
| `--factors=[a.csv,b.csv]`, or in a config `factors: [a.csv, b.csv]` | The same. |
| `--costs 5,10` | The same, but only for numbers, since text may hold a comma. |
| `--data.exclude+=a` | This item is added to a config's or a checkpoint's list. |

A second list in brackets replaces the first. Give `report` its run, and `import` its weights, before any list without
brackets, or they are read as one more item.

An option that takes text keeps it as you typed it, even `1e-3` or `007`. To give no value, write `null` or `~` without
quotes.

YAML's aliases and merge keys work. They are refused where they hold themselves, or add over 50 times the text's length
or 200,000 characters. So is a config of over a megabyte, or one that is nested over 40 deep.

## Reading the tables

"Searchable" says whether `sweep` can vary the option. "In a resume" says what happens to it when you resume a run:

| in a resume | it means |
| --- | --- |
| fixed | The run keeps its value. If you give another, it is refused. |
| may change | The run keeps its value, unless you give another. |
| same data | You may give another value, if the converted table stays the same. |
| not taken | The run's value is not used. Give the option again if you need it. |

Do not set `trainer.accumulate_grad_batches`: it follows from `data.batch_size`.

`scripts/options_page.py` writes this page.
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
    """Return one section of the page. The class's docstring gives the title and, after a colon, a note."""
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
