"""The published files of the public corpora: their pinned locations and SHA-256 checksums."""

# Shen et al. 2017, Li et al. 2018, Luo et al. 2019 and Dai et al. 2019, as
# OWNER/REPOSITORY/COMMIT/DIRECTORY.
_SHEN = "shentianxiao/language-style-transfer/f078a9d342705ea62b04dd3ac5926d3467c2ac63/data/yelp"
_LI = "lijuncen/Sentiment-and-Style-Transfer/14a48fa3f49a5d0020083830901037a4640deab4/data"
_LUO = "luofuli/DualRL/f412d903de683cf00ca471a1e413f916911a811c/references/yelp"
_DAI = "fastnlp/style-transformer/5105cb58da8d121d1177d5a5ea38f7402df2b02b/data/imdb"


def _list_files(directory: str, checksums: dict[str, str]) -> dict[str, str]:
    return {f"{directory}/{name}": checksum for name, checksum in checksums.items()}


SHEN_YELP = _list_files(
    _SHEN,
    {
        "sentiment.dev.0": "405ef6d4bfbc8bb92c3c55b496f315069cb5edb49ed34a07b1206341b83c344b",
        "sentiment.dev.1": "3509f6573411bbda2d5c071ed72ad276c12356c15c06205b8fdf74b217970c61",
        "sentiment.test.0": "b7466e8859e9948892a859af7938a82c801c99b69f884014082fd072a155bbf2",
        "sentiment.test.1": "a66e0ec3f0e1230ad4d2c822750a381cf6d99a99fa9b5ae79546f21ff79ed5c3",
    },
)
LI_YELP_TRAIN = _list_files(
    f"{_LI}/yelp",
    {
        "sentiment.train.0": "45fb8e624e5b148ddd434eca83f4ddd71ad8f3da5188914badc6df5b201da952",
        "sentiment.train.1": "070131cc8172ab0411576b76dc1d17a660085c8f62197e885472a20f64fc3ddb",
    },
)
LI_YELP_HELD_OUT = _list_files(
    f"{_LI}/yelp",
    {
        "sentiment.dev.0": "085ac5d10594f7a433c00c13a8cb10940a43b4a0d777d2d99b265a639fdfcfec",
        "sentiment.dev.1": "b9c49b3b9b761cdd3daa3ca554aaaf97d3f3a46b264894f483704a8d6c143f07",
        "sentiment.test.0": "29f23d6fe163a85ffe0aad31d54435bb8a65c3837767bebcd718f2c47d201cc4",
        "sentiment.test.1": "e42be2064b93be77b223e67d1ae3d297bbc6a38195017f3f195c1e3b58f72077",
    },
)
LUO_YELP = _list_files(
    _LUO,
    {
        "reference0.0": "102cd3dbbb082f967304b4b7ba9a10aa4739b35e8cf61eea91e5cebc5843fcf8",
        "reference0.1": "64bb25a4e18dbcec18879c01298957b81f598950055c816a8d44f5fe95463f8d",
        "reference1.0": "027eebd99881c962fcfc307cef700d7a4dad660bbbe56798b1b5b50848695318",
        "reference1.1": "fcfddaca014fd1ca15f168519abca1ec8446ac32b09fb4e03c13cabecf9e7b5c",
        "reference2.0": "cd7ea125ed01cb14215e4001351a6bc7435ea6ca49d2962d8fcced535ebee523",
        "reference2.1": "eae00138a54354e190459ede15d327b7de469a5e98fb459eddda66c06fcf35f4",
        "reference3.0": "48fcde5e4c31b0d5557ce23a916788f3ab63158c6dc2127d1699af69e1e882fb",
        "reference3.1": "df2bd05e05e133b324b3cdff32a9af5d49130ec1a3177eaa05a2afa7fac57a62",
    },
)
LI_AMAZON = _list_files(
    f"{_LI}/amazon",
    {
        "reference.0": "adff4326eebfcbebbb2076991f417214b57896011366c5d2132112a7b90035fc",
        "reference.1": "07ce244c105853e871eecfb64b58470dd76af282599042a1d6e3ab537629412c",
        "sentiment.dev.0": "e0c1a1e932b9b15dd0ea0359aa7ab5a030c3ec670c5655235bbb8332e9b28b70",
        "sentiment.dev.1": "749cf819514cba63d5fedf1efc535a7c79d5292c0285803c7c2f323fe08cbc20",
        "sentiment.test.0": "3158a8f7bd203b4afb734fe53f38240655fe0af1be4e737509a9c2255dd45989",
        "sentiment.test.1": "16939420fd312b8b0d9ba818a0fadbeb6d37b9b620fe80806020ac48ec817466",
        "sentiment.train.0": "fc73548c8a678fa3a493e6318e1098b397048c214ce5cce0d61f7ee2eda3a82a",
        "sentiment.train.1": "6da56b8f4b1f7493e1d77ec4d2d24e370c8f4b6084f4d290c21e7a7098a72bad",
    },
)
DAI_IMDB = _list_files(
    _DAI,
    {
        "dev.neg": "8b8494aeff69567df13af95dd02e76a020c069084153718ccd4534c11103d4ca",
        "dev.pos": "9023ec03cc3b15f9f1907353442afb8fdb6801df528cd7511329c75fc73756a3",
        "test.neg": "80ed47cb4650e0d246fd08dd9ef750485637c2218f7f11e79ef809a07fa978c8",
        "test.pos": "f830416164dd56ffeeeb47c551269d9f52b033762d388a0b67d6836bb2585f39",
        "train.neg": "530f46b3a638fd698eab1af3c0250dd2889738a4a6499c3b1ac7d6be06bd478b",
        "train.pos": "3bd079ce39387230ad47a9de13f2d61e207165cb55a07aeeb8881f8678224096",
    },
)
GBK_ENCODED_PATH = f"{_LUO}/reference2.0"  # the upstream file is not UTF-8
