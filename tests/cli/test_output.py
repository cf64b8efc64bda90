from warmstart_cli.output import print_table


def test_a_table_of_thousands_of_rows_looks_like_a_short_one(capsys):
    rows = [("模型", "", 1), ("[bold]org/model", "a\x1b[2Jb", 22)]
    print_table(("MODEL", "ROLE", "HITS"), rows)
    heading, *short = capsys.readouterr().out.splitlines()
    print_table(("MODEL", "ROLE", "HITS"), rows * 1000)
    assert capsys.readouterr().out.splitlines() == [heading, *short * 1000]
    assert short[1].startswith("[bold]org/model  a") and "\x1b" not in short[1]
