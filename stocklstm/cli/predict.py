from stocklstm.cli import Call
from stocklstm.config.parser import Config
from stocklstm.training.predict import write_predictions


def run(call: Call) -> None:
    """--ckpt_path may be repeated or followed by several paths, which the config's parser would not allow."""
    args: list[str] = []
    checkpoints: list[str] = []
    listing = False
    for word in call.args:
        option, _, value = word.partition("=")
        if option in ("--ckpt_path", "--ckpt_path+"):
            checkpoints += [value] if value else []
            listing = True
        elif listing and not word.startswith("-"):
            checkpoints.append(word)
        else:
            args.append(word)
            listing = False
    write_predictions(args, checkpoints or [Config(args, "predict").run.ckpt_path])
