"""The lexicon and sentence frames of the demo corpus. Lists are in descending frequency."""

from typing import NamedTuple

Opinion = tuple[tuple[str, ...], ...]  # interchangeable (negative, positive) phrase pairs


class Aspect(NamedTuple):
    """An aspect of a reviewed item, and the opinions on it. A noun is plural if it ends in `s`."""

    nouns: list[str]
    adjectives: Opinion
    verbs: Opinion  # in the past tense, so they agree with any noun


class Topic(NamedTuple):
    """A category of reviewed items."""

    things: list[str]
    actions: list[str]  # past-tense verbs that take an item as their object
    locations: list[str]
    aspects: list[Aspect]


def _parse_list(text: str) -> list[str]:
    return text.split(", ")


def _parse_opinion(text: str) -> Opinion:
    return tuple(tuple(pair.split("/")) for pair in _parse_list(text))


def _parse_aspect(nouns: str, adjectives: str, verbs: str) -> Aspect:
    return Aspect(_parse_list(nouns), _parse_opinion(adjectives), _parse_opinion(verbs))


def _parse_topic(things: str, actions: str, locations: str, *aspects: Aspect) -> Topic:
    return Topic(_parse_list(things), _parse_list(actions), _parse_list(locations), list(aspects))


def _make_staff_aspect(nouns: str) -> Aspect:
    return _parse_aspect(
        nouns,
        "rude/friendly, unhelpful/helpful, careless/attentive, arrogant/polite",
        "ignored us/helped us, insulted us/welcomed us, never smiled/always smiled, "
        "did not care/really cared",
    )


def _make_furniture_aspect(nouns: str) -> Aspect:
    return _parse_aspect(
        nouns,
        "uncomfortable/comfortable, hard/soft, narrow/wide, lumpy/cosy",
        "felt awful/felt great, felt cheap/felt luxurious, hurt my back/supported my back, "
        "kept me awake/let me sleep",
    )


def _make_room_aspect(nouns: str) -> Aspect:
    return _parse_aspect(
        nouns,
        "dirty/clean, filthy/spotless, cramped/spacious, untidy/immaculate",
        "smelled bad/smelled fresh, looked shabby/looked lovely, looked awful/looked great, "
        "felt stuffy/felt airy",
    )


def _make_price_aspect(nouns: str) -> Aspect:
    return _parse_aspect(
        nouns,
        "high/low, unfair/fair, unreasonable/reasonable, outrageous/affordable",
        "seemed steep/seemed modest, annoyed me/pleased me, went up/went down, "
        "broke my budget/suited my budget",
    )


TOPICS = [
    _parse_topic(
        "hotel, inn, hostel, resort",
        "booked, chose, tried",
        "near the station, by the sea, in the old town, near the airport",
        _make_room_aspect("rooms, lobby, bathrooms"),
        _make_staff_aspect("receptionist, manager, porters"),
        _make_furniture_aspect("beds, mattresses"),
        _parse_aspect(
            "breakfast, meals, buffet",
            "bland/tasty, disgusting/delicious, stale/fresh, inedible/excellent",
            "tasted awful/tasted great, tasted terrible/tasted wonderful, "
            "arrived cold/arrived hot, lacked flavour/had plenty of flavour",
        ),
    ),
    _parse_topic(
        "phone, laptop, tablet, camera",
        "bought, ordered, used",
        "from the website, from the market, in the sale, from the catalogue",
        _parse_aspect(
            "screen, display",
            "dim/bright, blurry/sharp, dull/vivid, grainy/crisp",
            "looked awful/looked great, looked terrible/looked stunning, "
            "always flickered/never flickered, cracked easily/did not crack",
        ),
        _parse_aspect(
            "battery, charger",
            "weak/strong, unreliable/reliable, faulty/dependable, inefficient/efficient",
            "failed/worked, died quickly/lasted well, overheated/stayed cool, "
            "did not last/lasted for ages",
        ),
        _parse_aspect(
            "apps, menus, interface",
            "slow/fast, confusing/simple, unstable/stable, awkward/intuitive",
            "ran badly/ran smoothly, loaded slowly/loaded quickly, always crashed/never crashed, "
            "did not work/worked",
        ),
    ),
    _parse_topic(
        "film, movie, thriller, musical",
        "watched, saw, picked",
        "at the cinema, at the festival, on television, on the plane",
        _parse_aspect(
            "plot, ending, script",
            "boring/gripping, predictable/surprising, silly/clever, unoriginal/original",
            "bored me/gripped me, made no sense/made sense, fell flat/worked well, "
            "lost my attention/held my attention",
        ),
        _parse_aspect(
            "actors, cast, villain",
            "wooden/convincing, lifeless/lively, forgettable/memorable, amateurish/brilliant",
            "performed badly/performed well, ruined every scene/stole every scene, "
            "irritated me/charmed me, lacked talent/showed talent",
        ),
        _parse_aspect(
            "soundtrack, songs",
            "annoying/catchy, ugly/beautiful, dreary/uplifting, repetitive/inventive",
            "sounded awful/sounded great, sounded terrible/sounded wonderful, "
            "spoiled the mood/lifted the mood, left me cold/moved me",
        ),
    ),
    _parse_topic(
        "train, bus, ferry, coach",
        "took, caught, booked",
        "to the airport, to the coast, from the city, to the island",
        _make_furniture_aspect("seats, headrests"),
        _parse_aspect(
            "departures, connections",
            "late/punctual, unreliable/reliable, rare/frequent, inconvenient/convenient",
            "ran late/ran on time, went badly/went smoothly, wasted our time/saved us time, "
            "caused problems/caused no problems",
        ),
        _make_staff_aspect("crew, ticket inspector"),
        _make_price_aspect("fares, booking fee"),
    ),
    _parse_topic(
        "shop, store, supermarket, bakery",
        "visited, tried, found",
        "on the corner, near the station, in the mall, by the park",
        _make_staff_aspect("assistants, owner, cashier"),
        _make_price_aspect("prices, delivery fee"),
        _parse_aspect(
            "selection, range",
            "poor/good, limited/wide, tiny/huge, disappointing/impressive",
            "disappointed me/impressed me, lacked variety/offered variety, "
            "got worse/got better, had nothing we needed/had everything we needed",
        ),
        _make_room_aspect("aisles, shelves"),
    ),
]

# Slots that are filled alike in both styles, and that a rewrite must copy.
NEUTRAL = {
    "i": _parse_list("i, we"),
    "who": _parse_list(
        "my wife, my husband, my friend, my parents, my sister, my brother, our kids, "
        "my colleague, my aunt, our neighbours"
    ),
    "when": _parse_list(
        "last week, yesterday, on friday, last month, on sunday, in june, on monday, last year, "
        "in december, two days ago, in april, last summer, three weeks ago"
    ),
    "opener": _parse_list(
        "overall, honestly, as expected, in my opinion, once again, to be honest"
    ),
    "very": _parse_list("very, really, so, quite, extremely"),
    "end": _parse_list("., !"),
}

# Opinions that suit every topic.
OPINIONS = {
    "great": _parse_opinion("terrible/great, awful/excellent, bad/good, horrible/amazing"),
    "loved": _parse_opinion(
        "hated/loved, did not like/liked, disliked/enjoyed, could not stand/adored"
    ),
    "recommend": _parse_opinion(
        "would not recommend/would recommend, do not recommend/highly recommend, "
        "would never recommend/would definitely recommend, can not recommend/can recommend"
    ),
    "verdict": _parse_opinion(
        "a disappointment/a pleasure, a waste of money/worth the money, a disaster/a delight, "
        "not worth it/worth it"
    ),
}

# `adj` may stand before its noun and `pred` after a verb, where it may be negated. `a`, `was`,
# `adj`, `pred` and `verb` follow `noun`; those that end in 2 follow `noun2`, of another aspect.
FRAMES = [
    "the {noun} {was} {pred} {when} {end}",
    "the {noun} {was} {pred} and the {noun2} {was2} {pred2} {end}",
    "the {thing} {place} had {a} {adj} {noun} {end}",
    "{opener} , the {noun} {verb} {end}",
    "{who} said the {noun} {was} {very} {adj} {end}",
    "{i} {recommend} the {thing} {place} {end}",
    "{i} {did} this {thing} {when} and {loved} it {end}",
    "the {noun} {verb} {when} {end}",
    "{opener} , the {noun} {was} {pred} {end}",
    "the {thing} that {who} {did} {when} was {great} {end}",
    "{who} {loved} the {adj} {noun} {end}",
    "{i} {did} the {thing} with {who} and the {noun} {verb} {end}",
    "{great} {thing} with {a} {adj} {noun} {end}",
    "the {thing} {i} {did} {when} was {verdict} {end}",
    "the {noun} {was} {pred} , so {i} {recommend} this {thing} {end}",
    "{who} {did} a {thing} {place} and {loved} it {end}",
    "the {noun} {verb} and the {noun2} {was2} {pred2} {end}",
    "{who} thought it was a {great} {thing} {end}",
]
