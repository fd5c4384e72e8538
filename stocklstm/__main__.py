"""Run the `stocklstm` command as `python -m stocklstm`."""

from stocklstm.cli import main

if __name__ == "__main__":
    main()
