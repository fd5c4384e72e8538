"""What only hindsight knows may not reach the past: which stocks survive, and each stock's codes of today."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from helpers import feature_frame, loaded, price_frame, saved, table_of
from processes import words_from_shell
from report_helpers import random_scores

import stocklstm
from stocklstm import StockDataModule, UserError

ONE = {"features": ["ret_1"]}
WHOLE = price_frame(stocks=40, periods=120)
DAYS = WHOLE.date.unique()
PRICES = WHOLE[(WHOLE.id >= 16) | (WHOLE.date <= DAYS[(20 + 5 * WHOLE.id).clip(upper=119)])]  # 16 stocks leave
SIDE = PRICES[["id", "date"]].assign(x=np.cos(range(len(PRICES))))


def doubts(**options):
    return [doubt.name for doubt in table_of(PRICES, **ONE, **options).doubts]


def following_the_advice(command, *words):
    said = command("prepare", "--data.look_back=2", *words, status=2)
    advice = re.search(r"(\S*--data.exclude.*?)\.\s+To go on", said, re.DOTALL)[1]
    return command("prepare", "--data.look_back=2", *words, *words_from_shell(advice))


@pytest.mark.parametrize(
    "side",
    [
        SIDE[SIDE.id >= 16],
        SIDE.assign(y=1.0, x=SIDE.x.where(SIDE.id >= 16)),
        SIDE[SIDE.id >= 28],
        SIDE[(SIDE.id >= 16) & (SIDE.date == DAYS[0])],
        SIDE[(SIDE.id >= 10) & (SIDE.date <= DAYS[68])],
        SIDE.assign(x=SIDE.x.where(SIDE.id >= 16, 0)),
        SIDE.assign(x=SIDE.x.where(SIDE.id >= 16, SIDE.x.mean())),
        SIDE.assign(x=SIDE.x.where(SIDE.id >= 36, 0).where(SIDE.id >= 16)),
        SIDE.assign(x=(1 + SIDE.id % 5).where(SIDE.id >= 16, 0)),
    ],
    ids=[
        "the file",
        "one column",
        "half of the survivors",
        "one date",
        "made before the data ends",
        "0",
        "the mean",
        "true zeros",
        "counts",
    ],
)
def test_a_join_of_survivors_is_doubted(side):
    assert doubts(join=[saved(side, "side.csv")]) == ["join_survivors"]


@pytest.mark.parametrize(
    "side",
    [
        SIDE,
        SIDE[SIDE.id % 3 == 0],
        SIDE[SIDE.id == 30],
        SIDE[SIDE.date > DAYS[97]],
        SIDE[SIDE.date < DAYS[15]],
        SIDE[(SIDE.date > DAYS[97]) | (SIDE.id == 30)],
        SIDE.assign(x=SIDE.x.where(SIDE.id % 3 == 0, 0)),
        SIDE.assign(x=(SIDE.id >= 36).astype(int)),
        SIDE.assign(x=SIDE.x.where((SIDE.id >= 16) | (SIDE.id == 3), 0)),
    ],
    ids=[
        "all",
        "a third",
        "one stock",
        "the last dates",
        "the first dates",
        "growing",
        "often 0",
        "a rare flag",
        "yields",
    ],
)
def test_a_join_of_some_stocks_or_dates_is_not(side):
    assert doubts(join=[saved(side, "side.csv")]) == []


def test_stocks_outside_the_universe_need_no_values():
    members = saved(pd.DataFrame({"id": range(16, 40), "date": DAYS[0]}), "members.csv")
    assert doubts(join=[saved(SIDE[SIDE.id >= 16], "side.csv")], universe=members) == []


def test_the_fix_for_a_join_of_survivors_works(command):
    side = saved(SIDE.assign(y=SIDE.x, x=SIDE.x.where(SIDE.id >= 16)), "side.csv")
    said = following_the_advice(
        command, f"--data.path={saved(PRICES)}", "--data.features=[ret_1]", f"--data.join={side}"
    )
    assert "2: ret_1, y" in said


def test_hexcd_does_not_choose_the_common_stocks():
    crsp = PRICES.rename(columns={"id": "PERMNO"}).assign(SHRCD=np.where(PRICES.id == 0, 12, 11), HEXCD=PRICES.id % 5)
    assert table_of(crsp, **ONE, common_stocks=True).index["eligible"].tolist() == (PRICES.id > 0).tolist()
    both = table_of(crsp.assign(EXCHCD=np.where(PRICES.id == 1, 4, 1)), **ONE, common_stocks=True)
    assert both.index["eligible"].tolist() == (PRICES.id > 1).tolist()


@pytest.mark.parametrize(
    ("columns", "sic"),
    [
        ({"HSICCD": 6000}, None),
        ({"HSICCD": 6000, "SICCD": 2000}, 2000),
        ({"sic": 6000}, 6000),
        ({"sic": 6000, "gvkey": 1, "datadate": 20010101}, None),
        ({"sic": 6000, "sich": 2000, "gvkey": 1, "datadate": 20010101}, 2000),
    ],
)
def test_only_each_dates_own_sic_code_gives_sectors(columns, sic):
    traits = table_of(WHOLE[:240].assign(**columns), **ONE).traits(slice(1), ["sic"])
    assert traits.get("sic", [None])[0] == sic


def test_sectors_of_today_are_refused_or_repeated_below_a_neutral_answer():
    def neutral_report(sectors):
        return stocklstm.report(random_scores(WHOLE), WHOLE, sectors=sectors, neutral=True, output="out")

    path = saved(WHOLE[["id", "date"]].assign(HSICCD=2000 + 4000 * (WHOLE.id % 2)), "sectors.csv")
    with pytest.raises(UserError, match="may not group the past"):
        neutral_report(path)
    found = neutral_report({"path": path, "columns": {"sic": "HSICCD"}})
    assert "sector of today" in str(json.loads((found.folder / "evaluation.json").read_text())["method"]["doubts"])


def test_todays_codes_are_no_features_unless_they_are_named_and_accepted(command):
    frame = feature_frame().assign(HEXCD=1, dlrsn=2)
    side = saved(frame[["PERMNO", "date"]].assign(gsector=10, z=frame.x), "side.csv")
    table = table_of(frame, join=[side])
    assert (table.features, table.doubts) == (["row", "x", "z"], [])
    assert table.counts["columns of today's values, left out"] == 3

    words = [f"--data.path={saved(frame)}", f"--data.join={side}", "--data.extra_features=[HEXCD,gsector]"]
    assert "3: row, x, z" in following_the_advice(command, *words)
    options = {"extra_features": ["HEXCD", "gsector"], "accept": ["todays_codes"], "look_back": 2}
    accepted = loaded(StockDataModule(saved(frame), join=[side], **options)).samples
    assert {"HEXCD", "gsector"} <= set(accepted.features)


@pytest.mark.parametrize(("column", "expected"), [("HEXCD", ["todays_codes"]), ("EXCHCD", [])])
def test_keeping_rows_by_todays_code_is_doubted(column, expected):
    table = table_of(PRICES.assign(**{column: PRICES.id % 2}), **ONE, keep={column: [1]})
    assert [doubt.name for doubt in table.doubts if doubt.fix] == expected
