"""The file of `predict --current` is read rightly, or refused."""

import csv

import pandas as pd
import pytest
from helpers import price_frame, saved, table_of

from stocklstm import UserError
from stocklstm.ingest.side_files.current_holdings import read_current


def read(text, ids=("AA", "BB", "CC"), name="now.csv", **keys):
    prices = price_frame(stocks=3, periods=30)
    table = table_of(prices.assign(id=prices.id.map(dict(enumerate(ids)))))
    path = saved(text.replace("|", "\n"), name) if text else name
    return read_current({"path": str(path), **keys}, table)


def held(text, amount="weight", **options):
    return read(text, **options).held.set_index("id")[amount].to_dict()


@pytest.mark.parametrize(
    "text",
    [
        "id,weight|AA,0.025|BB,-0.015",
        "id,weight|AA,2.5%|BB,-1.5 %|CC,0",
        "id,Weight (%)|AA,2.5|BB,-1.5",
        "id,Weight (%)|AA,2.5%|BB,(1.5%)",
        "id;weight_pct|aa;2,5|bb;-1,5",
        "id,weight|AA,0.025|BB,-0.015|X,0|Y,0|Z,0",
        "permno,ticker,weight|1,AA,0.025|2,BB,-0.015",
        "id,position|AA,0.025|BB,-0.015|Cash,0.99|Total,1",
        "id,weight|AA,0.025|BB,-0.015|,0.01",
    ],
)
def test_each_spelling_gives_the_same_holdings(text):
    assert held(text) == pytest.approx({"AA": 0.025, "BB": -0.015})


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("id,weight|AA,2.5|BB,-1.5", "name the column `weight %`"),
        ("id,weight %|AA,0.025|BB,-0.015", "says per cent, but adds up to only 0.04"),
        ("id,weight|AA,2.5%|BB,0.5", "line 3.* no per cent sign"),
        ("id,weight %|AA,5000", "add up to 5,000"),
        ("id,weight|X,0.1", "none of its stocks"),
        ("id,weight|AA,0.1|X,0.1|Y,0.1", "2 of its 3 stocks, such as 'X'"),
        ("id,date,weight|AA,2001-01-15,0.1|X,2001-01-16,0.1", "1 of its 1 stocks"),
        ("id,weight|AA,0.1|BB US Equity,0.1", "no 'BB US Equity', but it has 'BB'"),
        ("id,weight|AA,0.1|NYSE:BB,0.1", "but it has 'BB'"),
        ("id,weight|AA,0.1|BB,0.1|,0.3", "'' is no stock"),
        ("id,weight|AA,0.1|AA,0.1", "two rows"),
        ("id,weight|AA,0.1|X,", "line 3.* weight is blank"),
        ("Symbol,Qty,Value|AA,5,50|BB,--,70", "line 3.* quantity is blank"),
        ("Symbol,Qty|AA,5|BB,many", "line 3.* 'many' is not a number"),
        ("Title||Symbol,Qty,Value|AA,5,50|BB,1,200,70", "line 5: the row has more or fewer cells"),
        ('Symbol,Qty,Name|AA,5,"A|BB,7,B', "line 2: a quote is never closed"),
        ("Symbol,Qty,Side|AA,5,flat", "'flat' is no side"),
        ("Date,Action,Symbol,Quantity|2001-01-15,Sell,AA,5", "lists trades"),
        ("Symbol,Date,Quantity|AA,2001-01-15,5|BB,2001-01-16,5", "several dates"),
        ("Symbol,Price|AA,5", "no file of holdings.* shares or value"),
    ],
)
def test_what_could_be_misread_is_refused(text, cause):
    with pytest.raises(UserError, match=cause):
        held(text)


# Synthetic accounts in brokers' layouts. Each holds 1,200 of AA and is short of 100 BB.
SCHWAB_HEADER = '"Symbol","Description","Qty (Quantity)","Mkt Val (Market Value)","% of Acct (% of Account)",'
EXPORTS = {
    "schwab": (
        f'"Positions for All-Accounts as of 09:12 PM ET, 01/15/2001"||"Individual ...123"|{SCHWAB_HEADER}'
        '|"AA","A INC","1,000","$20,000.00","80%",|"BB","B INC","-100","-$1,234.56","N/A",'
        '|"AA 12/15/2028 320.00 C","CALL A INC","1","$550.00","2%",'
        '|"Cash & Cash Investments","--","--","$400.00","2%",|"Account Total","--","--","$19,715.44","--",'
        f'||"Roth IRA ...456"|{SCHWAB_HEADER}|"AA","A INC","200","$4,000.00","98%",'
        '|"Cash & Cash Investments","--","--","$100.00","2%",|"Positions Total","","--","$4,100.00","--",',
        500,
    ),
    "fidelity": (
        "Account Number,Account Name,Symbol,Description,Quantity,Current Value,Percent Of Account,Type"
        "|Z1,Mine,SPAXX**,HELD IN MONEY MARKET,,$525.00,2%,Cash,|Z1,Mine,AA,A INC,1200,$24000.00,99%,Cash,"
        "|Z1,Mine,BB,B INC,(100),($1234.56),-5%,Short,|Z1,Mine,Pending Activity,,,-$25.00"
        '||"The data in this spreadsheet, such as it is, is for you."||"Date downloaded Jan-15-2001"',
        500,
    ),
    "vanguard": (
        "Account Number,Investment Name,Symbol,Shares,Share Price,Total Value,|1,A INC,AA,1200,20,24000,"
        "|1,FEDERAL FUND,VMFXX,450,1,450,||2,B INC,BB,-100,12.3456,-1234.56,|2,CASH SWEEP,null,50,1,50,||"
        "|Account Number,Trade Date,Transaction Type,Investment Name,Symbol,Shares,Share Price,Net Amount,"
        "|1,2001-01-12,Buy,C INC,CC,7,20,-140,",
        500,
    ),
    "interactive brokers": (
        "Statement,Header,Field Name,Field Value|Mark-to-Market,Header,Symbol,Quantity|"
        + "Mark-to-Market,Data,CC,5|" * 60
        + "Open Positions,Header,DataDiscriminator,Asset Category,Currency,Symbol,Quantity,Value"
        "|Open Positions,Data,Summary,Stocks,USD,AA,1200,24000|Open Positions,Data,Lot,Stocks,USD,AA,1200,24000"
        "|Open Positions,Data,Summary,Stocks,USD,BB,-100,-1234.56|Open Positions,Total,,Stocks,USD,,,22765.44"
        "|Trades,Header,Symbol,Quantity|Trades,Data,CC,5",
        None,
    ),
    "workstation": ("Financial Instrument,Position|AA,1200|BB,-100", None),
    "alpaca": ("asset_id,symbol,qty,side,market_value|x,AA,1200,long,24000|y,BB,100,short,1234.56", None),
    "kite": (
        '"Instrument","Qty.","Cur. val",""|"AA-EQ",1200,"\u20b924,000.00",""|"NSE:BB",-100,-1234.56,""'
        "||Investment,5,Current Value,7,Overall P&L,2",
        None,
    ),
    "zerodha": (
        ",Client ID,XX0000|,Present Value,9.5||,Symbol,ISIN,Quantity Available,Quantity Long Term,"
        "Quantity Pledged (Margin)|,AA,INE1,1000,300,200|,BB-BE,INE2,-100,0,0",
        None,
    ),
    "our own": (
        "id,date,score,weight,trade,shares,order|CC,2001-01-15,1,0.5,0.5,9,9|AA,2001-01-16,1,0.5,0.5,1200,1200"
        "|BB,2001-01-16,-1,-0.5,-0.5,-100,-100|CC,2001-01-16,0,0.001,-0.5,0,-9|GONE,2001-01-16,,0,,0,-4",
        None,
    ),
    "with odd per cents": ("Symbol,Shares,Weight|AA,1200,5000|BB,-100,n.m.|Cash,500,1%", 500),
}


@pytest.mark.parametrize("broker", EXPORTS)
def test_a_brokers_export_is_read_as_it_comes(broker):
    text, cash = EXPORTS[broker]
    current = read(text)
    found = current.held.set_index("id")
    assert found.shares.to_dict() == {"AA": 1200, "BB": -100}
    assert found.stock.tolist() == [0, 1]
    assert found.value.isna().all() or found.value.tolist() == pytest.approx([24000, -1234.56])
    assert current.cash == cash


def test_a_workbook_and_parquet_are_read_too():
    rows = [dict(enumerate(cells)) for cells in csv.reader(EXPORTS["schwab"][0].split("|"))]
    pd.DataFrame(rows).to_excel("now.xlsx", header=False, index=False)
    pd.DataFrame({"symbol": ["AA", "BB", "Cash"], "qty": [1200, -100, 5]}).to_parquet("now.parquet")
    for name in ("now.xlsx", "now.parquet"):
        assert held(None, "shares", name=name) == {"AA": 1200, "BB": -100}


def test_each_row_that_is_passed_over_is_named(capsys):
    read(EXPORTS["schwab"][0])
    read(EXPORTS["vanguard"][0])
    said = " ".join("".join(capsys.readouterr()).split())
    assert "as cash, 'Cash & Cash Investments' (line 8)" in said
    assert "as totals, 'Account Total' (line 9)" in said
    assert "as options, 'AA 12/15/2028 320.00 C' (line 7)" in said
    assert "other columns on line 9" in said


def test_tickers_that_are_words_stay_positions():
    text = "Symbol,Qty,Value|CASH,10,500|TOTAL,5,70|CASH,,30|Total,,600"
    assert held(text, "shares", ids=("CASH", "TOTAL", "CC")) == {"CASH": 10, "TOTAL": 5}


def test_a_holding_that_the_data_lacks_is_kept():
    text = "Name,Symbol,Value|A,AA,5|B,BB,5|Fund,VTI,7|TREASURY NOTE,,9|Vanguard Total Bond,,4|C,CC,1"
    assert held(text, "value") == {"AA": 5, "BB": 5, "CC": 1, "VTI": 7, "TREASURY NOTE": 9, "Vanguard Total Bond": 4}


def test_an_account_may_hold_only_cash():
    current = read('Symbol,Qty,Value|Cash,--,"$1,000.50"|Total,--,"$1,000.50"')
    assert current.held.empty
    assert current.cash == 1000.5


def test_the_data_may_be_the_one_that_names_the_exchange():
    assert held("Symbol,Qty|AA,5|BRK B,7", "shares", ids=("AA.NS", "BRK-B", "CC")) == {"AA.NS": 5, "BRK-B": 7}


def test_named_columns_settle_what_is_in_doubt():
    assert held("id,position|AA,2", "shares", columns={"shares": "position"}) == {"AA": 2}
    assert held("id,date,qty|AA,2001-01-15,5|BB,2001-01-16,7", "shares", date_column="date") == {"BB": 7}


@pytest.mark.parametrize("text", ["Symbol,Qty", "Symbol,Qty|AA,0", "Symbol,Qty|AA,5|AA,-5", "id,weight|AA,0"])
def test_nothing_may_be_held(text):
    assert list(read(text).held) == ["id", "stock", "weight", "shares", "value"]
    assert read(text).held.empty
