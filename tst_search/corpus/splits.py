"""Generation of missing dev and test splits, and removal of leaked and overlong lines."""

from collections.abc import Iterable
from hashlib import blake2b
from heapq import nsmallest

from tst_search.corpus.corpus import MAX_DEV_SENTENCES, Corpus, get_held_out_lines
from tst_search.corpus.readers.builder import CorpusBuilder, get_target_styles
from tst_search.corpus.readers.options import ReaderOptions, format_flag
from tst_search.errors import UserError

# Longer lines are dropped. Twice this length still fits BERT's 512 positions.
MAX_TOKENS = 250
DEFAULT_TEST_OUTPUT_COUNT = 1000  # over all directions, as in Yelp; scored after every epoch
MAX_TEST_SENTENCES = 5000  # per style; scoring more would dominate the time of a search
_MIN_SENTENCES_TO_SPLIT = 5  # per style
_TOO_LONG_REASON = f"of over {MAX_TOKENS} tokens"


def build_corpus(builder: CorpusBuilder, reader_options: ReaderOptions) -> Corpus:
    """Complete the splits of `builder` as `reader_options` specifies, and return the corpus.

    `builder` is modified, and its load report records every generated split and dropped line.

    Raises:
        UserError: A style has no training sentence, or too few sentences for its splits.
    """
    _trim_provided_splits(builder, reader_options)
    _resolve_label_conflicts(builder, reader_options)
    _split_parallel_rows(builder, reader_options)
    for style in range(len(builder.styles)):
        _drop_long_lines(builder, "train", style)
    moved_counts = _split_unpaired_lines(builder, reader_options)
    train, dev, test = (builder.lines[split] for split in ("train", "dev", "test"))
    unfiltered_corpus = Corpus(
        name=builder.path.resolve().name,
        styles=builder.styles,
        train=train,
        dev=dev,
        test=test,
        references=builder.references,
        pairs=builder.pairs,
    )
    corpus = unfiltered_corpus.remove_leaks(builder.held_out_lines)
    for style, (unfiltered_lines, filtered_lines) in enumerate(
        zip(train, corpus.train, strict=True)
    ):
        location = builder.describe_location("train", style)
        if not filtered_lines:
            cause = "is also in dev, test or the references" if unfiltered_lines else "is blank"
            raise UserError(f"{builder.path}: every line of {location} {cause}.")
        leak_count = len(unfiltered_lines) - len(filtered_lines) - moved_counts[style]
        builder.load_report.record_dropped(
            leak_count, location, "also found in dev, test or references"
        )
        if builder.is_scored(style) and len(test[style]) < 2:
            raise UserError(
                f"{builder.path}: {builder.describe_location('test', style)} has fewer than two "
                "sentences, and the search and holdout splits need at least one each."
            )
    return corpus


def _resolve_label_conflicts(builder: CorpusBuilder, reader_options: ReaderOptions) -> None:
    """Drop the unpaired training sentences that occur in several styles, or note their count."""
    train = builder.lines["train"]
    seen_lines = set(train[0])
    conflicts: set[str] = set()
    for lines in train[1:]:
        conflicts |= seen_lines.intersection(lines)
        if lines is not train[-1]:
            seen_lines.update(lines)
    if not conflicts:
        return
    if reader_options.label_conflicts == "keep":
        count = len(conflicts)
        builder.load_report.notes.append(
            f"{count:,} training {'sentence occurs' if count == 1 else 'sentences occur'} in more "
            f"than one style, such as {min(conflicts)[:80]!r}. To leave them out, pass "
            "--label-conflicts drop."
        )
        return
    for style, lines in enumerate(train):
        retained_indices = [index for index, line in enumerate(lines) if line not in conflicts]
        if lines and not retained_indices:
            raise UserError(
                "--label-conflicts drop: every line of "
                f"{builder.describe_location('train', style)} also occurs in another style."
            )
        reason = "also found in another style (--label-conflicts)"
        _retain_lines(builder, "train", style, retained_indices, reason)


def _sample_by_hash(lines: Iterable[str], count: int, seed: int) -> list[str]:
    """Sample `count` `lines` by a hash keyed by `seed`, whatever their order or Python version."""
    prefix = f"{seed} "
    return nsmallest(count, lines, key=lambda line: blake2b(f"{prefix}{line}".encode()).digest())


def _is_within_token_limit(line: str) -> bool:
    return line.count(" ") < MAX_TOKENS


def _drop_long_lines(builder: CorpusBuilder, split: str, style: int) -> None:
    lines = builder.lines[split][style]
    retained_indices = [i for i, line in enumerate(lines) if _is_within_token_limit(line)]
    if lines and not retained_indices:
        raise UserError(
            f"{builder.path}: every line of {builder.describe_location(split, style)} has over "
            f"{MAX_TOKENS} tokens. Put one sentence on each line."
        )
    _retain_lines(builder, split, style, retained_indices, _TOO_LONG_REASON)


def _retain_lines(
    builder: CorpusBuilder, split: str, style: int, retained_indices: list[int], reason: str
) -> None:
    """Retain the lines and references at `retained_indices`. Dropped dev and test stay held out."""
    lines = builder.lines[split][style]
    if len(retained_indices) == len(lines):
        return
    builder.load_report.record_dropped(
        len(lines) - len(retained_indices), builder.describe_location(split, style), reason
    )
    builder.lines[split][style] = [lines[i] for i in retained_indices]
    if split != "train":
        builder.held_out_lines.update(lines)
    for pair, rows in builder.references.items():
        if split == "test" and pair[0] == style:
            builder.held_out_lines.update(line for row in rows for line in row)
            builder.references[pair] = [rows[i] for i in retained_indices]


def _trim_provided_splits(builder: CorpusBuilder, reader_options: ReaderOptions) -> None:
    """Drop overlong dev and test lines, and sample a test split that is too large."""
    for style in range(len(builder.styles)):
        if not builder.has_fixed_splits:
            _drop_long_lines(builder, "dev", style)
            _drop_long_lines(builder, "test", style)
        lines = builder.lines["test"][style]
        is_too_large = len(lines) > MAX_TEST_SENTENCES and not reader_options.test_size
        is_over_test_size = 0 < reader_options.test_size < len(lines)
        sample_size = reader_options.test_size or _get_default_test_size(
            builder, len(builder.references)
        )
        if is_too_large and builder.has_fixed_splits and builder.is_scored(style):
            builder.load_report.notes.append(
                f"{builder.describe_location('test', style)} has {len(lines):,} sentences, which "
                f"is slow to score after every epoch. --test-size {sample_size} takes a sample."
            )
        elif is_over_test_size or (is_too_large and not builder.has_fixed_splits):
            first_indices = {line: i for i, line in reversed([*enumerate(lines)])}
            retained_indices = sorted(
                first_indices[line]
                for line in _sample_by_hash(first_indices, sample_size, reader_options.split_seed)
            )
            reason = f"beyond a sample of {sample_size:,} (--test-size)"
            _retain_lines(builder, "test", style, retained_indices, reason)


def _get_default_test_size(builder: CorpusBuilder, direction_count: int) -> int:
    style_count = len(builder.styles)
    return max(
        50, DEFAULT_TEST_OUTPUT_COUNT // (direction_count or style_count * (style_count - 1))
    )


def _get_missing_split_sizes(
    builder: CorpusBuilder,
    reader_options: ReaderOptions,
    style: int,
    sentence_count: int,
    direction_count: int,
) -> dict[str, int]:
    """Return the size of each split that `style` lacks, given its `sentence_count`."""
    sizes = {}
    if not builder.lines["test"][style] and builder.is_scored(style):
        sizes["test"] = reader_options.test_size or max(
            2, min(sentence_count // 10, _get_default_test_size(builder, direction_count))
        )
    if not builder.lines["dev"][style] and (
        reader_options.dev_size or not builder.has_fixed_splits
    ):
        sizes["dev"] = reader_options.dev_size or max(
            1, min(sentence_count // 20, MAX_DEV_SENTENCES)
        )
    if sizes and sentence_count < max(_MIN_SENTENCES_TO_SPLIT, sum(sizes.values()) + 1):
        size_flags = [
            format_flag(name) for name in ("test_size", "dev_size") if getattr(reader_options, name)
        ]
        advice = (
            f"Lower {' or '.join(size_flags)}"
            if size_flags
            else "Add sentences, or list only the other styles in --styles"
        )
        raise UserError(
            f"{builder.first_locations.get(style, builder.path)}: the style "
            f"'{builder.styles[style]}' has too few unique sentences ({sentence_count:,}) to "
            f"generate a {' and a '.join(sizes)} split. {advice}."
        )
    return sizes


def _split_parallel_rows(builder: CorpusBuilder, reader_options: ReaderOptions) -> None:
    """Assign each row to one split, so that no rewrite of a held-out sentence is trained on."""
    targets = {
        style: target_styles
        for style, target_styles in get_target_styles(builder.rows).items()
        if target_styles
    }
    direction_count = 0 if builder.is_bidirectional else sum(map(len, targets.values()))
    held_out_lines = _collect_held_out_lines(builder)
    plans = {}
    for style in targets:
        rows = [
            row
            for row in builder.rows
            if row.style == style and all(map(_is_within_token_limit, row.texts))
        ]
        pool = {row.text: row for row in rows if row.text not in held_out_lines}
        sizes = _get_missing_split_sizes(builder, reader_options, style, len(pool), direction_count)
        plans[style] = pool, sizes
    held_out_keys: set[tuple[int, str]] = set()
    for style, (pool, sizes) in plans.items():
        for split, size in sizes.items():
            candidates = (
                text
                for text, row in pool.items()
                if split == "dev" or row.targets == targets[style]
            )
            for text in _sample_by_hash(candidates, size, reader_options.split_seed):
                builder.add_row(split, pool.pop(text))
                held_out_keys.add((style, text))
            includes_targets = split == "dev" or builder.is_bidirectional
            for affected_style in sorted({style, *targets[style]} if includes_targets else {style}):
                _record_generated_split(builder, split, affected_style)
    for row in builder.rows:
        if row[:2] not in held_out_keys:
            builder.add_row("train", row)
    builder.rows = []


def _split_unpaired_lines(builder: CorpusBuilder, reader_options: ReaderOptions) -> list[int]:
    """Copy training lines to the missing splits, and return their count for each style."""
    train = builder.lines["train"]
    held_out_lines = _collect_held_out_lines(builder)
    moved_counts = [0] * len(train)
    for style, lines in enumerate(train):
        if not _get_missing_split_sizes(builder, reader_options, style, len(lines), 0):
            continue
        # A sentence that occurs in two styles has an ambiguous label, so it is never held out.
        pool = set(lines).difference(
            held_out_lines, *(other for other in train if other is not lines)
        )
        sizes = _get_missing_split_sizes(builder, reader_options, style, len(pool), 0)
        sampled_lines = _sample_by_hash(pool, sum(sizes.values()), reader_options.split_seed)
        moved_counts[style] = len(sampled_lines)
        for split, size in sizes.items():
            builder.lines[split][style], sampled_lines = sampled_lines[:size], sampled_lines[size:]
            _record_generated_split(builder, split, style)
    return moved_counts


def _collect_held_out_lines(builder: CorpusBuilder) -> set[str]:
    return builder.held_out_lines | get_held_out_lines(
        builder.lines["dev"] + builder.lines["test"], builder.references
    )


def _record_generated_split(builder: CorpusBuilder, split: str, style: int) -> None:
    styles = builder.load_report.generated_splits.setdefault(split, [])
    if (name := builder.styles[style]) not in styles:
        styles.append(name)
