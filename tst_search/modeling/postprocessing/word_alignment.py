"""Word alignment of a rewrite with its source."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import compress
from operator import ne

from tst_search.modeling.postprocessing.lexicon import PLACEHOLDERS, UNKNOWN, Lexicon
from tst_search.modeling.postprocessing.protection import find_protected_spans

Opcode = tuple[str, int, int, int, int]


@dataclass(slots=True)
class AlignedWord:
    """A word of a rewrite. `position` and `source_index` are indices of source tokens."""

    text: str  # normalized
    position: int | None  # the token whose position it takes, or None if it is inserted
    source_index: int | None  # the token that it copies, or None if it is new
    is_protected: bool = False


def align_words(tokens: list[str], rewrite: list[str], lexicon: Lexicon) -> list[AlignedWord]:
    """Align `rewrite` with the source `tokens`, reverting the edits that damage a protected span.

    A placeholder in `rewrite` becomes the source token that it represents, or else is dropped. So
    is a surplus copy of a protected span. `lexicon` determines the spans and the placeholders.
    """
    source = lexicon.mask_numbers(tokens)
    spans = find_protected_spans(source, lexicon)
    if UNKNOWN in rewrite:
        source = [word if word in lexicon.words or word in rewrite else UNKNOWN for word in source]
    rewrite = _repair_damaged_spans(source, rewrite, spans)
    # An atom is one token, or one whole protected span. `ranges` has each source atom's indices.
    source_atoms, rewrite_atoms, ranges = _build_atoms(source, rewrite, spans)
    protected_ranges = set(spans)
    protected = {i for i, indices in enumerate(ranges) if indices in protected_ranges}
    opcodes = _revert_lossy_edits(
        _compute_opcodes(source_atoms, rewrite_atoms), source_atoms, rewrite_atoms, protected
    )

    def copy_atom(index: int, positions: Sequence[int | None]) -> list[AlignedWord]:
        pairs = zip(ranges[index], positions, strict=True)
        return [AlignedWord(tokens[i], position, i, index in protected) for i, position in pairs]

    removed = [i for tag, i1, i2, _, _ in opcodes if tag != "equal" for i in range(i1, i2)]
    removed.sort(key=lambda i: i not in protected)
    protected_atoms = {source_atoms[i] for i in protected}
    words: list[AlignedWord] = []
    for tag, start, stop, rewrite_start, rewrite_stop in opcodes:
        if tag == "equal":
            words += [word for i in range(start, stop) for word in copy_atom(i, ranges[i])]
            continue
        positions, word_count = iter([i for r in ranges[start:stop] for i in r]), len(words)
        for atom in rewrite_atoms[rewrite_start:rewrite_stop]:
            if (moved := next((i for i in removed if source_atoms[i] == atom), None)) is not None:
                removed.remove(moved)
                words += copy_atom(moved, [next(positions, None) for _ in ranges[moved]])
            elif atom not in protected_atoms and atom not in PLACEHOLDERS:
                words.append(AlignedWord(atom, next(positions, None), None))
        if tag == "replace" and len(words) == word_count:  # only placeholders were written
            for i in [i for i in removed if start <= i < stop and i not in protected]:
                removed.remove(i)
                words += copy_atom(i, ranges[i])
    return words


def _repair_damaged_spans(source: list[str], rewrite: list[str], spans: list[range]) -> list[str]:
    """Undo the token edits within each of `spans` that occurs nowhere in `rewrite`.

    This precedes the alignment of atoms, which would take such a span's remains for new words.
    """
    text = f" {' '.join(rewrite)} "
    damaged = [
        span for span in spans if f" {' '.join(source[span.start : span.stop])} " not in text
    ]
    if not damaged:
        return rewrite
    repaired: list[str] = []
    for _, start, stop, rewrite_start, rewrite_stop in _compute_opcodes(source, rewrite):
        overlaps = any(span.start < stop and start < span.stop for span in damaged)
        repaired += source[start:stop] if overlaps else rewrite[rewrite_start:rewrite_stop]
    return repaired


def _build_atoms(
    source: list[str], rewrite: list[str], spans: list[range]
) -> tuple[list[str], list[str], list[range]]:
    """Return the atoms of `source`, those of `rewrite`, and each source atom's token indices."""
    if not spans:
        return source, rewrite, [range(i, i + 1) for i in range(len(source))]
    covered = {i for span in spans for i in span}
    ranges = spans + [range(i, i + 1) for i in range(len(source)) if i not in covered]
    ranges.sort(key=lambda indices: indices.start)
    source_atoms = [" ".join(source[indices.start : indices.stop]) for indices in ranges]

    by_first_token = defaultdict(list)
    for span in sorted(spans, key=len, reverse=True):
        by_first_token[source[span.start]].append(source[span.start : span.stop])
    rewrite_atoms, index = [], 0
    while index < len(rewrite):
        candidates = by_first_token.get(rewrite[index], [])
        matches = (c for c in candidates if rewrite[index : index + len(c)] == c)
        atom = next(matches, [rewrite[index]])
        rewrite_atoms.append(" ".join(atom))
        index += len(atom)

    # Two numbers are both `_num_`. Numbering the occurrences keeps difflib from swapping them.
    source_counts, rewrite_counts = Counter(source_atoms), Counter(rewrite_atoms)
    for text in {" ".join(source[span.start : span.stop]) for span in spans}:
        if source_counts[text] == rewrite_counts[text] > 1:
            for atoms in (source_atoms, rewrite_atoms):
                for occurrence, i in enumerate([i for i, atom in enumerate(atoms) if atom == text]):
                    atoms[i] = f"{text}\t{occurrence}"
    return source_atoms, rewrite_atoms, ranges


def _revert_lossy_edits(
    opcodes: Sequence[Opcode],
    source_atoms: list[str],
    rewrite_atoms: list[str],
    protected: set[int],
) -> Sequence[Opcode]:
    """Mark as `equal` each edit that removes a `protected` atom which no other edit writes."""
    result = list(opcodes)
    while protected:
        edits = [(k, opcode) for k, opcode in enumerate(result) if opcode[0] != "equal"]
        written = Counter(
            atom
            for _, (_, _, _, rewrite_start, rewrite_stop) in edits
            for atom in rewrite_atoms[rewrite_start:rewrite_stop]
        )
        for k, (_, start, stop, rewrite_start, rewrite_stop) in edits:
            removed = Counter(source_atoms[i] for i in range(start, stop) if i in protected)
            if not removed <= written:
                result[k] = ("equal", start, stop, rewrite_start, rewrite_stop)
                break  # the reverted edit may have written another edit's atom
            written -= removed
        else:
            break
    return result


def _compute_opcodes(source: list[str], rewrite: list[str]) -> Sequence[Opcode]:
    """Return difflib's opcodes, with a fast path for a rewrite that only substitutes words."""
    if len(source) == len(rewrite):
        changed = list(compress(range(len(source)), map(ne, source, rewrite, strict=False)))
        if {source[i] for i in changed}.isdisjoint([rewrite[i] for i in changed]):
            opcodes, next_index = [], 0
            for i in changed:
                opcodes += [
                    ("equal", next_index, i, next_index, i),
                    ("replace", i, i + 1, i, i + 1),
                ]
                next_index = i + 1
            return [*opcodes, ("equal", next_index, len(source), next_index, len(source))]
    return SequenceMatcher(None, source, rewrite, autojunk=False).get_opcodes()
