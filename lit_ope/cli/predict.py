"""`lit_ope predict`: a table in, and the same rows with their actions out."""

import argparse


def main(args: list[str]) -> None:
    parser = argparse.ArgumentParser("lit_ope predict", description="Give each row of a table its action.")
    add = parser.add_argument
    add("--policy", required=True, help="a run folder, a policy file, file.py:name or module:name")
    add("--data", required=True, metavar="TABLE", help="the rows; they need no action or reward")
    add("--out", required=True, metavar="FILE", help="a .csv, .tsv, .parquet or .jsonl file")
    add("--columns", help="the columns' roles, for a policy that lit_ope did not train")
    add("--log", metavar="SOURCE", help="for such a policy, the log whose categories and action labels it goes by")
    add("--actions_as", choices=["labels", "indices"], help="what it returns, if actions are numbers like -1, 0, 1")
    add("--seed", type=int, default=0, help="seeds the draws of a stochastic policy")
    options = vars(parser.parse_args(args))

    from lit_ope.runs.predicting import predict

    rows = predict(table=options.pop("data"), **options)
    print(f"Wrote {len(rows):,} rows with their actions to {options['out']}.")
