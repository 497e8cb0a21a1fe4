"""The output of `tst-search data`: a corpus and how its files were interpreted."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tst_search.console import replace_control_characters
from tst_search.corpus.corpus import Corpus, sample_evenly
from tst_search.corpus.export import write_corpus
from tst_search.corpus.loading import CorpusSource, read_corpus
from tst_search.corpus.readers.builder import LoadReport
from tst_search.corpus.readers.file_names import format_names
from tst_search.corpus.readers.options import ReaderOptions

_SPLIT_NAMES = ("train", "dev", "test")
_SAMPLE_COUNT = 3
_MAX_SAMPLE_CHARACTERS = 160  # longer samples are truncated in the text output


@dataclass(frozen=True)
class CorpusSummary:
    """A corpus and its load report. `str` gives the output of `tst-search data`."""

    corpus: Corpus
    load_report: LoadReport
    reader_options: ReaderOptions

    def write(self, out: str | os.PathLike[str]) -> Path:
        """Write the corpus, with its generated splits, in the standard layout.

        Args:
            out: The output directory, which is created if necessary.

        Returns:
            The path of `out`.

        Raises:
            UserError: `out` is not writable, or contains a file that differs from the corpus's.
        """
        return write_corpus(self.corpus, out)

    def to_json(self) -> dict[str, Any]:
        """Return the output of `data --json`. `references` is the maximum for a test sentence."""
        corpus, load_report = self.corpus, self.load_report
        directions = [
            {
                "source": corpus.styles[d.source],
                "target": corpus.styles[d.target],
                "suffix": d.suffix,
                "sentences": len(d.sentences),
                "fewest_references": min(map(len, d.references)),
                "most_references": max(map(len, d.references)),
                "sample": {"source": d.sentences[0], "references": list(d.references[0])},
            }
            for d in corpus.get_directions()
        ]
        return {
            "styles": {
                style: {
                    "train": len(corpus.train[i]),
                    "dev": len(corpus.dev[i]),
                    "test": len(corpus.test[i]),
                }
                for i, style in enumerate(corpus.styles)
            },
            "references": max(len(row) for d in corpus.get_directions() for row in d.references),
            "pairs": corpus.pair_count,
            "name": corpus.name,
            "layout": load_report.layout,
            "files": load_report.files,
            "unread": load_report.unread_files,
            "columns": load_report.columns,
            "directions": directions,
            "made": load_report.generated_splits,
            "split_seed": self.reader_options.split_seed,
            "dropped": [
                {"where": location, "why": reason, "lines": count}
                for (location, reason), count in load_report.dropped_counts.items()
            ],
            "notes": load_report.notes,
            "samples": {
                style: sample_evenly(lines, _SAMPLE_COUNT)
                for style, lines in zip(corpus.styles, corpus.train, strict=True)
            },
        }

    def __str__(self) -> str:
        return replace_control_characters("\n".join(self._format_lines(self.to_json())))

    def _format_lines(self, summary: dict[str, Any]) -> Iterator[str]:
        yield f"{summary['name']}: {summary['layout']}"
        yield from _format_section("Files", summary["files"])
        if summary["unread"]:
            yield f"  Not read: {format_names(summary['unread'])}"
        yield from _format_section("Columns", summary["columns"])
        counts = {
            style: "".join(f"{count:>11,}" for count in sizes.values())
            for style, sizes in summary["styles"].items()
        }
        yield from _format_section(
            "Sentences", {"": "".join(f"{split:>11}" for split in _SPLIT_NAMES), **counts}
        )
        directions = {f"{d['source']} to {d['target']}": d for d in summary["directions"]}
        yield from _format_section(
            "Scored", {name: _format_direction(d) for name, d in directions.items()}
        )
        if notices := list(self.load_report.get_notices(self.reader_options.split_seed)):
            yield from ("", *notices)
        if self.corpus.pairs:
            yield from ("", format_pairs_notice(self.corpus))
        for style, lines in summary["samples"].items():
            yield from (
                "",
                f"Training text, {style}",
                *(f"  {_truncate_line(line)}" for line in lines),
            )
        for name, direction in directions.items():
            if rewrites := direction["sample"]["references"]:
                yield from ("", f"A test sentence and its references, {name}")
                yield f"  {_truncate_line(direction['sample']['source'])}"
                yield from (f"  -> {_truncate_line(line)}" for line in rewrites)


def describe_corpus(data: CorpusSource, **options: Any) -> CorpusSummary:
    """Load a corpus as `load_corpus` does, and report how its files were interpreted.

    Args:
        data: The path of a directory or a table, `"demo"`, `"yelp"`, or a `Corpus`.
        **options: The reader options of `load_corpus`, such as `text_column` and `split_seed`.

    Returns:
        A summary of the files, columns, split sizes, dropped lines and notices, with sample
        sentences. `str` gives the output of `tst-search data`, `to_json` that of `data --json`, and
        `write` exports the corpus.

    Raises:
        UserError: The corpus cannot be loaded, or an option is invalid, as for `load_corpus`.
    """
    reader_options = ReaderOptions.from_keywords(options)
    return CorpusSummary(*read_corpus(data, reader_options), reader_options)


def format_pairs_notice(corpus: Corpus) -> str:
    """Return the message that `corpus` has training pairs, with the space that trains on them."""
    count = corpus.pair_count
    return (
        f"The corpus has {count:,} training {'pair' if count == 1 else 'pairs'}. The space "
        "seq2seq-cpu (or seq2seq-gpu) trains on them, with the loss sup."
    )


def _format_section(title: str, rows: Mapping[str, str]) -> Iterator[str]:
    if rows:
        width = max(map(len, rows))
        yield from ("", title, *(f"  {name:{width}}  {text}" for name, text in rows.items()))


def _format_direction(direction: dict[str, Any]) -> str:
    min_count, max_count = direction["fewest_references"], direction["most_references"]
    count = f"{min_count} to {max_count}" if min_count < max_count else max_count or "no"
    noun = "reference" if max_count == 1 else "references"
    return (
        f"{direction['sentences']:,} sentences with {count} {noun}; "
        f"outputs are PREFIX.{direction['suffix']}"
    )


def _truncate_line(line: str) -> str:
    return line if len(line) <= _MAX_SAMPLE_CHARACTERS else f"{line[:_MAX_SAMPLE_CHARACTERS]} [...]"
