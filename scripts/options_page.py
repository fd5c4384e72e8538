"""Write docs/options.md from the options' declarations: python scripts/options_page.py"""

from pathlib import Path

from stocklstm.config.commands import COMMAND_OPTIONS
from stocklstm.config.files import as_argument
from stocklstm.config.options import SECTIONS, DataOptions, ReadingOptions

INTRODUCTION = """\
# Options

Set a key in a YAML file or as `--section.key=value`. `--config` may be repeated, and later files and options override
earlier ones. `--print_config` shows the result. Write a list as `--data.exclude=[a,b]`, or add to one with
`--data.exclude+=a`. The defaults below apply with no config; the shipped ones are in [Training](training.md).

| in a resume | means |
| --- | --- |
| fixed | Another value is refused. |
| may change | The checkpoint's value holds, unless you give another. |
| same data | It may change, if the table's fingerprint stays the same. |
| not taken | The checkpoint's value is not used. |

`trainer.accumulate_grad_batches` is set for you, from `data.batch_size`. `scripts/options_page.py` writes this page.
"""


def page() -> str:
    parts = [INTRODUCTION]
    for section in (*SECTIONS[:2], ReadingOptions, *SECTIONS[2:], *COMMAND_OPTIONS.values()):
        title, _, note = str(section.__doc__).partition(": ")
        header = ["key", "default", "meaning", *([] if title.startswith("`") else ["in a resume", "searchable"])]
        rows = [header, ["---"] * len(header)]
        for key, each in section.declared().items():
            if section is not DataOptions or key not in ReadingOptions.declared():
                default = "" if each.default is None else as_argument(each.default)
                policy = [each.policy.resume.value, "yes" if each.policy.searchable else "no"]
                rows.append([f"`{key}`", default, each.meaning, *policy][: len(header)])
        table = "".join(f"| {' | '.join(row)} |\n" for row in rows)
        parts += [f"## {title}\n", *([f"{note[0].upper()}{note[1:]}.\n"] if note else []), table]
    return "\n".join(parts)


if __name__ == "__main__":
    (Path(__file__).parent.parent / "docs/options.md").write_text(page(), encoding="utf-8", newline="\n")
