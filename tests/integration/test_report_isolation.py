"""The report without optional libraries, with markup in user-provided text, and in a browser."""

import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from reports import (
    ReportPage,
    replace_result,
    simulate_records,
    write_search,
)
from tst_search import score
from tst_search.corpus.corpus import Corpus
from tst_search.corpus.readers.lines import write_lines
from tst_search.evaluation.config import EvaluatorConfig
from tst_search.evaluation.evaluator import Evaluator
from tst_search.reporting import report

MARKUP = "<img src=x onerror=alert(1)><script>document.title='run'</script></td>"


@pytest.fixture(scope="module")
def records():
    return simulate_records()


@pytest.fixture(scope="module")
def markup_report(records, small_corpus, context, tiny_language_model, tmp_path_factory):
    """Report on three styles without references, with markup in every user-provided text."""
    root = tmp_path_factory.mktemp("markup")
    third = [f"{MARKUP} {line}" for line in small_corpus.test[0][:4]]
    corpus = Corpus(
        name=MARKUP,
        styles=("<i>bad", "good&amp;", "<b>"),
        train=[small_corpus.train[0][:60], small_corpus.train[1][:60], third],
        dev=[[], [], []],
        test=[small_corpus.test[0][:4], small_corpus.test[1][:4], third],
    )
    system = root / "=1+1 <b>$_^$--><!--"
    for d in corpus.get_directions():
        write_lines(Path(f"{system}.{d.suffix}"), d.sentences)
    score(system, data=corpus, language_model=tiny_language_model)
    failed = replace_result(records[-1], scores=None, error=f"=cmd|{MARKUP}")
    run_directory = write_search(
        root / "<b>run",
        [replace(record, name=MARKUP) for record in records[:3]] + [failed],
        evaluator=Evaluator(corpus, EvaluatorConfig(tiny_language_model), context.device_config),
        outputs=[[f"{s} {MARKUP}" for s in d.sentences] for d in corpus.get_directions("holdout")],
    )
    return report(run_directory)


def test_report_needs_no_cache_corpus_ray_or_mlflow(records, small_corpus, context, tmp_path):
    outputs = [[row[0] for row in d.references] for d in small_corpus.get_directions("holdout")]
    finished_search = write_search(
        tmp_path / "run", records, evaluator=context.evaluator, outputs=outputs
    )
    page = ReportPage.from_runs(finished_search)
    call = "from tst_search import report; report(sys.argv[1], out=sys.argv[2])"
    block_imports = "import sys; sys.modules.update(ray=None, mlflow=None, transformers=None)"
    subprocess.run(
        [sys.executable, "-c", f"{block_imports}; {call}", finished_search, tmp_path / "page.html"],
        env=os.environ | {"TST_SEARCH_CACHE": str(tmp_path / "empty")},
        check=True,
    )
    assert ReportPage((tmp_path / "page.html").read_bytes()).summary == page.summary


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on PATH")
def test_browser_shows_markup_as_text_and_loads_no_resource(markup_report, tmp_path):
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
    flags += ["--disable-background-networking", "--disable-component-update"]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags.append("--no-sandbox")
    flags += [f"--user-data-dir={tmp_path / 'profile'}", "--enable-logging=stderr", "--dump-dom"]
    browser = subprocess.run(
        ["chromium", *flags, markup_report.as_uri()], capture_output=True, check=True, timeout=120
    )
    page = ReportPage(browser.stdout)
    assert b"CONSOLE" not in browser.stderr  # Chromium logs each blocked resource there
    assert page.find_texts("//head/title") == ["<b>run: tst-search report"]
    assert page.root.xpath("//script | //img | //link | //*[@src] | //*[@onerror]") == []
    assert all(link.startswith(("#", "data:")) for link in page.root.xpath("//@href"))
    for link in page.root.xpath("//nav/a/@href"):
        assert page.root.xpath(f"//*[@id='{link[1:]}']")
    assert len(page.root.xpath("//figure//svg")) == 5
    assert all(
        MARKUP in text
        for text in (page.summary, *map(page.get_section_text, ("rewrites", "trials")))
    )
    assert {"<i>bad", "good&amp;", "<b>"} <= {*page.find_texts("//table[@class='rewrites']//td[1]")}


def test_scored_system_is_plotted_and_formulas_are_escaped(markup_report):
    page = ReportPage(markup_report.read_bytes())
    assert "1: =1+1 <b>$_^$--><!--" in page.find_texts("//section[@id='f1-front']//text")
    assert page.read_csv_rows("table-1.csv")[-1]["model"] == "'=1+1 <b>$_^$--><!--"
    assert [row["model"][:4] for row in page.read_csv_rows("holdout.csv")] == [
        "<b>r",
        "copy",
        "'=1+",
    ]
    assert page.read_csv_rows("trials.csv")[-1]["reason"] == f"'=cmd|{MARKUP}"
    assert r"=1+1 \textless{}b\textgreater{}\$\_\textasciicircum{}" in page.read_download(
        "table-1.tex"
    )
