import re

from tunelock.flows import markdown


def test_text_is_one_block_of_html_in_which_nothing_is_markup():
    shown = markdown.text(["<img src=x> *a*\n\n# b", "  \x1b[0m & c"])
    assert shown == "<p>&lt;img src=x&gt; *a*</p><p># b<br>&nbsp;&nbsp;\\x1b[0m &amp; c</p>"


def test_a_long_path_breaks_after_a_slash_and_loses_nothing():
    path = "/some-folder" * 20 + "x" * 200
    parts = markdown.text([path]).removeprefix("<p>").removesuffix("</p>").split("<br>")
    assert ("".join(parts), parts[0][-1]) == (path, "/")
    assert max(map(len, parts)) <= 60
    assert markdown.split_word("per_device_batch_size:", 21) == ["per_device_batch_", "size:"]


def test_a_wide_table_continues_under_its_first_column_and_drops_empty_ones():
    headings = ["run", "empty", *(f"setting_{n}" for n in range(10))]
    tables = markdown.table([headings, ["a|<b>", "", *"x" * 10]]).split("\n\n")
    shown = [re.findall("<th>(.*?)</th>", table) for table in tables]
    assert [part[0] for part in shown] == ["run", "run"]
    assert [name for part in shown for name in part[1:]] == headings[2:]
    assert all("<td>a|&lt;b&gt;</td>" in table for table in tables)
