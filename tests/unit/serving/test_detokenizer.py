"""Sentence splitting, postprocessing and detokenization."""

import time

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tst_search.corpus.normalizer import normalize
from tst_search.corpus.vocabulary import SPECIAL_TOKENS, Vocabulary
from tst_search.modeling.postprocessing.lexicon import Lexicon
from tst_search.modeling.postprocessing.pipeline import postprocess_rewrite, rewrite_normalized
from tst_search.serving.detokenizer import detokenize
from tst_search.serving.sentence_splitter import MAX_SENTENCE_TOKENS, split_sentences

WORDS = """the a food was is it i bad good great not very really and service we waited minutes for
tacos will can do did go again never new york love five abysmal wo ca instead of or open 很 糟 不 。
ai , . : ! ? ( ) `` '' $ _num_ n't 's 'm 2nd stra\u00dfe"""
LEXICON = Lexicon(Vocabulary([*SPECIAL_TOKENS, *WORDS.split()]))
UNLIMITED = 1000


def split_line(line, max_line_tokens=0):
    return [
        " ".join(sentence.words) for sentence in split_sentences(line, LEXICON, max_line_tokens)
    ]


def restore_line(line, rewrite):
    (sentence,) = split_sentences(line, LEXICON, UNLIMITED)
    text = detokenize(sentence, postprocess_rewrite(sentence.words, rewrite, LEXICON), LEXICON)
    return line[: sentence.starts[0]] + text + line[sentence.ends[-1] :]


@pytest.mark.parametrize(
    ("line", "sentences"),
    [
        ("Bad food. Never again!! Why?", ["bad food .", "never again ! !", "why ?"]),
        ("bad food . never again ! !", ["bad food .", "never again ! !"]),
        ("Dr. Li met J. Doe, e.g. here.", ["dr . li met j . doe , e . g . here ."]),
        ("So did I. It was bad.The end", ["so did i .", "it was bad .", "the end"]),
        ('"Bad!" she said... and left... Why', ["`` bad ! '' she said ... and left ...", "why"]),
        ("bad\tfood\nservice\r", ["bad", "food", "service"]),
        ("很糟。好", ["很 糟 。", "好"]),
        ("See http://a.org/x.Bad. Go", ["see http : / / a . org/x . bad .", "go"]),
        ("  \t", []),
    ],
)
def test_a_long_line_is_split_into_sentences(line, sentences):
    assert split_line(line) == sentences


def test_a_line_is_split_only_above_max_line_tokens_or_at_a_tab():
    assert split_line("Bad food. Go!", 5) == ["bad food . go !"]
    assert split_line("Bad food. Go!", 4) == ["bad food .", "go !"]
    assert split_line("7\tBad food. Go!\tbad", 7) == ["7", "bad food . go !", "bad"]


def test_overlong_sentence_is_split_at_commas_without_loss():
    line = "the food was very very bad , " * 200
    parts = split_line(line)
    assert " ".join(parts) == line.strip()
    assert all(part.endswith(",") and len(part.split()) <= MAX_SENTENCE_TOKENS for part in parts)


def test_overlong_sentence_is_not_split_inside_a_protected_span():
    words = "bad " * (MAX_SENTENCE_TOKENS - 2)
    assert split_line(f"{words}http://bad.org") == [words.strip(), "http : / / bad . org"]
    assert split_line(f"open http://a.org?{'bad=bad?' * MAX_SENTENCE_TOKENS}a is bad") == [
        "open",
        "is bad",
    ]


@pytest.mark.parametrize(
    "text",
    [
        "https://bad.org/Bad_(bad)?bad=1&b=%20bad#bad",
        "www.bad.food",
        "bad.food+bad@bad.org",
        "bad.com/bad",
        "@bad",
        "#bad",
        "bad.docx",
        "./bad.sh",
        "~/bad",
        "/bad/food.bad",
        "bad/bad/bad.tar.gz",
        r"C:\Bad\food\bad.docx",
        r"\\bad\food",
        "food.bad()",
        "food::bad",
        "BAD-48213",
        "bad_food",
        "$45",
        "-4.5%",
        "45 minutes",
        "2 million tacos",
        "20\u00b0C",
        "2nd",
        "_num_ minutes",
        "<a href=bad>",
        "&bad;",
        "{bad}",
        "`open 'bad' food`",
        ":-(",
        "\x1b[1;31m",
        "\u0435\u0434\u0430",
        "👨‍👩‍👧",
    ],
)
def test_protected_text_survives_a_generator_that_rewrites_every_other_token(text):
    line = f"Bad food was {text} and it was bad"
    inner = LEXICON.mask_numbers(normalize(text).split())
    damaged = [
        " ".join("great" if i == k else t for i, t in enumerate(inner)) for k in range(len(inner))
    ]
    for middle in ["", *damaged, " very ".join(inner)]:
        result = restore_line(line, f"good food was {middle} and it was good")
        assert result == f"Good food was {text} and it was good"


def test_the_generator_reads_masked_numbers_and_no_line_without_a_known_word():
    received = []

    def append_word(batches):
        received.extend(line for batch in batches for line in batch)
        return [[f"{line} Great!" for line in batch] for batch in batches]

    copied = ["\u0435\u0434\u0430 .", "ord-48213", "42 !", "_num_ .", "😡", ""]
    rewrites = rewrite_normalized([*copied, "$ 4.50 for 2 tacos"], LEXICON, append_word)
    assert received == ["$ _num_ for _num_ tacos"]
    assert rewrites == [*copied, "$ 4.50 for 2 tacos great !"]


def test_contractions_are_repaired_only_for_an_english_vocabulary():
    german = Lexicon(Vocabulary([*SPECIAL_TOKENS, "wo", "wie", "ist"]))
    words = postprocess_rewrite(["wie", "ist"], "wo ist", german)
    assert [word.text for word in words] == ["wo", "ist"]


@pytest.mark.parametrize(
    "unit", ["a", "a.", ". ", "a@", "<a", "`a ", "a://(", "*", " ", "a-", "1,", "a\\", "a/", "1\t"]
)
def test_a_repetitive_line_takes_linear_time(unit):
    start_time = time.process_time()
    split_line(unit * (30_000 // len(unit)) + "a")
    assert time.process_time() - start_time < 3


@pytest.mark.parametrize(
    ("line", "rewrite", "expected"),
    [
        # Case.
        ("The food was BAD.", "the food was really good .", "The food was REALLY GOOD."),
        ("BAD FOOD, JO!", "very good food , jo !", "VERY GOOD FOOD, JO!"),
        ("Bad food.", "great food .", "Great food."),
        ("Not good.", "good .", "Good."),
        ("Good food.", "not good food .", "Not good food."),
        ("bad food", "i love food", "i love food"),
        ("Bad food", "food i love", "Food I love"),
        ("I waited.", "and i waited .", "And I waited."),
        ("Siobhan was bad", "love siobhan", "Love Siobhan"),
        ("New York is bad", "love new york", "Love New York"),
        ("The iPhone is bad", "iphone is good", "iPhone is good"),
        ("Bad Food, Bad Service", "good food , good service", "Good Food, Good Service"),
        ("Bad food 😡 Never again", "good food 😡 go again", "Good food 😡 Go again"),
        ("Bad food and service", "good food . good service", "Good food. Good service"),
        ("We love York", "we love it", "We love it"),
        ("McCoy and O'Neil", "o'neil and mccoy", "O'Neil and McCoy"),
        ("Bad food. Not good.", "good food . good .", "Good food. Good."),
        ("Bad food. Bad service.", "good food and good service .", "Good food and good service."),
        ("Bad food. The service", "good food and the service", "Good food and the service"),
        ("Bad food. bad service.", "good food . good service .", "Good food. good service."),
        ("BAD food", "stra\u00dfe food", "stra\u00dfe food"),
        ("Open www.a.org", "www . a . org", "www.a.org"),
        ("@jo Bad food", "@ jo good food", "@jo Good food"),
        ("<b>Bad</b> food", "< b > good < / b > food", "<b>Good</b> food"),
        # Clitics.
        ("It was good.", "it was n't good .", "It wasn't good."),
        ("It WAS good.", "it was n't good .", "It WASN'T good."),
        ("Jo\u2019s was good", "jo 's was n't good", "Jo\u2019s wasn\u2019t good"),
        ("It wasn't good.", "it was very good .", "It was very good."),
        ("I won't go.", "i wo really go .", "I will really go."),
        ("Can't go.", "ca go .", "Can go."),
        ("I will go.", "i will n't go .", "I won't go."),
        ("I'm good.", "i 'm n't good .", "I'm not good."),
        ("It's bad.", "'s good .", "Is good."),
        ("I cannot go.", "i can really go .", "I can really go."),
        ("The AI is bad.", "the ai was bad .", "The AI was bad."),
        # Spacing.
        ("  Bad  food,bad\u00a0service ! ", "good food , good service !", None),
        ("It was (very bad).", "it was ( bad ) .", "It was (bad)."),
        ("It was (bad).", "it was ( not bad really ) .", "It was (not bad really)."),
        ("Bad food.", "`` good '' food , really !", '"Good" food, really!'),
        ("it was good .", "it was n't good !", "it was n't good !"),
        ("很糟。", "很 不 糟 。", "很不糟。"),
        ("It was bad\nfood", "it food", "It\nfood"),
        ("We waited 1 and 2", "we waited _num_ and , _num_", "We waited 1 and, 2"),
        ("Bad food, good", "bad food , `` good", 'Bad food, "good'),
        ("Bad food", "bad food ``", "Bad food \u201c"),
        # One punctuation style in a line.
        ("it was bad . we waited", "it was good . we waited .", "it was good . we waited ."),
        ("It was bad . We waited", "it was good . we waited !", "It was good . We waited !"),
        ("it was bad. we waited", "it was good . we waited !", "it was good. we waited!"),
        # Protected spans.
        ("Very bad 😡 food", "very 😡 food", "Very 😡 food"),
        ("Food was 😡 bad", "food was <unk>", "Food was 😡"),
        ("Very 😡 bad food", "😡 bad food", "😡 Bad food"),
        ("It was **bad**.", "it was not * * bad * * really .", "It was not **bad** really."),
        ("Bad: http://a.org/X.", "good : http : / / a . org/x and", "Good: http://a.org/X and"),
        ("Food (#12) was bad", "food and # _num_ was good", "Food and #12 was good"),
        ("Bad for 12 tacos", "good for great tacos", "Good for 12 tacos"),
        ("It was bad for Acme", "it was good for <unk>", "It was good for Acme"),
        ("It was dreadful", "it was good", "It was good"),
        ("It was abysmal", "it was good", "It was good"),
        ("It Was Abysmal", "it was good", "It Was Good"),
        ("We waited 45 minutes", "we love it", "We waited 45 minutes"),
        ("$45 instead of $20", "$ _num_ or of great _num_", "$45 or of $20"),
        ("$45 or $20", "and or $ _num_ and $ _num_", "and or $45 and $20"),
        ("Bad 😡 food", "good 😡 food 😡", "Good 😡 food"),
        # Placeholders.
        ("Bad for $4.50, Jo!", "good for $ _num_ , <unk> !", "Good for $4.50, Jo!"),
        ("45 minutes for 2 tacos", "_num_ tacos", "45 minutes for 2 tacos"),
        ("We waited 45 minutes", "_num_ minutes we waited", "45 minutes we waited"),
        ("Bad food", "good <unk> food _num_ </s>", "Good food"),
        ("We waited five minutes", "we waited _num_ minutes", "We waited five minutes"),
        ("Bad food.", "<unk> .", "Bad food."),
        ("Bad food.", "", "Bad food."),
    ],
)
def test_rewrite_has_the_case_and_spacing_of_its_source(line, rewrite, expected):
    assert restore_line(line, rewrite) == (
        expected or line.replace("Bad", "Good").replace("bad", "good")
    )


PROTECTED = [
    "😡",
    "https://a.org/B?c=1",
    "@Bob",
    "a@b.org",
    "$4.50",
    "45 minutes",
    "x/y.pdf",
]
PLAIN = [
    "The",
    "food",
    "BAD",
    "was",
    "can",
    "wasn't",
    "It's",
    ",",
    ".",
    "(",
    ")",
    '"',
    "-",
    "7",
    "很",
]
WHITESPACE = st.sampled_from([" ", " ", " ", "  ", "\n"])
lines = st.lists(
    st.tuples(WHITESPACE, st.sampled_from(PLAIN + PROTECTED)).map("".join), max_size=10
)
rewrite_tokens = st.sampled_from([*WORDS.split(), "<unk>", "-", "/", "'", "`", "...", "3"])


@settings(max_examples=400)
@given(lines.map(lambda parts: "".join(["Food", *parts])), st.data())
def test_any_edit_normalizes_to_the_scored_rewrite_and_keeps_protected_text(line, data):
    source = normalize(line)
    rewrite = LEXICON.mask_numbers(source.split())
    for _ in range(data.draw(st.integers(1, 3))):
        index = data.draw(st.integers(0, len(rewrite)))
        rewrite[index : index + data.draw(st.integers(0, 2))] = data.draw(
            st.lists(rewrite_tokens, max_size=2)
        )
    result = restore_line(line, " ".join(rewrite))
    assert [normalize(result)] == rewrite_normalized(
        [source], LEXICON, lambda _: [[" ".join(rewrite)]]
    )
    assert "<unk>" not in result and "_num_" not in result
    for text in [*PROTECTED, "\n"]:
        assert result.count(text) == line.count(text)


@settings(max_examples=300)
@given(
    st.text(
        st.sampled_from("aBİß1 \t.,!'\"n\u2019t_*😡很\u0301\u200d") | st.characters(), max_size=30
    )
)
@example("cannot Won't  x")
def test_appended_word_leaves_preceding_text_unchanged(line):
    for sentence in split_sentences(line, LEXICON, 0):
        rewrite = " ".join([*LEXICON.mask_numbers(sentence.words), "great"])
        words = postprocess_rewrite(sentence.words, rewrite, LEXICON)
        result = detokenize(sentence, words, LEXICON)
        assert result.startswith(sentence.text) and result.lower().endswith("great")
