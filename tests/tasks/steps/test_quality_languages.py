"""The quality rules outside English, and `quality.languages`. The texts were written by a model."""

import json
import pickle
import random
import unicodedata
from collections import Counter

import corpora
import pytest
from inline import curate
from verdicts import verdicts

from shardwise.flows import InputError, Recipe
from shardwise.flows.recipe.loading import build_recipe
from shardwise.infra.output.writers import read_records
from shardwise.tasks.records.record import Removal
from shardwise.tasks.steps import Quality
from shardwise.tasks.steps.language import model
from shardwise.tasks.steps.quality import stop_words
from shardwise.tasks.steps.quality.step import NO_STOP_WORDS

PROSE = {
    "en": "The harbour was quiet when the first boats came back with their catch. Fishermen sorted the nets "
    "on the pier, and gulls circled above them. By noon the market had filled with people who wanted to buy "
    "something fresh. Later that evening rain swept across the bay. Everyone hurried home to have supper.",
    # Under 0.8 of its tokens hold a letter.
    "ru": "Утром, когда лодки вернулись, в порту было тихо. Рыбаки, как всегда, разбирали сети, а чайки, "
    "крича, кружили над ними. «Улов, конечно, невелик, — сказал капитан, — но мы не жалуемся». К полудню "
    "рынок, где торгуют рыбой, наполнился людьми. Вечером, около 7 часов, пошёл дождь, и все, кто был на "
    "берегу, поспешили домой. Только в конторе, у самой воды, ещё горела лампа.",
    "fr": "« Le port était calme ce matin ! » dit l’épicière. « Qu’ont-ils pêché ? Des soles ; des crabes ; "
    "un peu de tout ! » Les pêcheurs triaient leurs filets sur la jetée. À midi, le marché s’est rempli : "
    "chacun voulait du poisson frais. Le soir, la pluie a balayé la baie. Elle a conclu : « Il est temps de "
    "rentrer à la maison. »",
    "fi": "Satama oli hiljainen, kun ensimmäiset kalastusveneet palasivat saaliineen. Kalastajat selvittivät "
    "verkkojaan laiturilla, ja lokit kaartelivat heidän yläpuolellaan. Keskipäivään mennessä kauppatori "
    "täyttyi ihmisistä, jotka halusivat ostaa jotakin tuoretta. Vanhan hotellin keittiömestari väitteli "
    "rapujen hinnasta, mutta kauppias ei antanut periksi. Myöhemmin illalla rankkasade pyyhkäisi lahden yli, "
    "joten kaikki kiiruhtivat kotiin syömään. Vain satamatoimistossa paloi vielä yksinäinen lamppu.",
    "vi": "Bến cảng rất yên tĩnh khi những chiếc thuyền đầu tiên trở về. Ngư dân gỡ lưới trên cầu tàu và đàn "
    "chim bay lượn ở trên đầu họ. Đến trưa, chợ đã đầy người muốn mua cá tươi. Buổi tối mưa lớn nên ai cũng "
    "vội về nhà. Chỉ còn một ngọn đèn vẫn sáng trong văn phòng.",
    "ko": "첫 배들이 잡은 고기를 싣고 돌아왔을 때 항구는 아직 조용했다. 어부들은 부두에서 그물을 정리했고, "
    "갈매기들이 그 위를 맴돌았다. 정오가 되자 시장은 신선한 생선을 사려는 사람들로 가득 찼다. 오래된 호텔의 "
    "요리사는 게의 가격을 두고 상인과 다투었다. 저녁에는 비가 만을 휩쓸어 모두가 서둘러 집으로 돌아갔다. "
    "작은 사무실에는 낡은 등불 하나만 여전히 켜져 있었다.",
    "ja": "最初の船が戻ってきたとき、港はまだ静かだった。漁師たちは桟橋で網を片付け、かもめがその上を舞って"
    "いた。昼になると、市場は新鮮な魚を求める人でいっぱいになった。",
    "zh": "第一批渔船带着收获回来的时候，港口还很安静。渔民们在码头上整理渔网，海鸥在头顶盘旋。"
    "到了中午，一家叫“海の家”的小店里挤满了人。",
    "th": "ท่าเรือเงียบสงบเมื่อเรือลำแรกกลับมาพร้อมปลาที่จับได้ ชาวประมงคัดแยกอวนอยู่บนสะพาน\n"
    "พอถึงเที่ยงตลาดก็เต็มไปด้วยผู้คนที่ต้องการซื้อของสด ตอนเย็นฝนตกหนักทุกคนจึงรีบกลับบ้าน",
    "hi": "जब पहली नावें मछलियाँ लेकर लौटीं तो बंदरगाह शांत था। मछुआरे घाट पर अपने जाल सुलझा रहे थे और पक्षी "
    "उनके ऊपर मंडरा रहे थे। दोपहर तक बाज़ार उन लोगों से भर गया जो कुछ ताज़ा खरीदना चाहते थे। शाम को तेज़ "
    "बारिश हुई और सब लोग घर चले गए। दफ़्तर में केवल एक दीया जल रहा था।",
    "ar": "كان الميناء هادئا عندما عادت القوارب الأولى من البحر. كان الصيادون يرتبون الشباك على الرصيف، "
    "والنوارس تحلق فوق رؤوسهم. وعند الظهر امتلأ السوق بالناس الذين جاؤوا إلى هنا لشراء السمك. هل كان السعر "
    "مرتفعا في ذلك اليوم؟ في المساء هطل المطر على الخليج، ولم يبق في المكتب إلا مصباح واحد بعد أن رحلوا.",
    "he": "הנמל היה שקט כאשר הסירות הראשונות חזרו עם השלל. הדייגים סידרו את הרשתות על המזח, והשחפים חגו "
    "מעליהם. עד הצהריים התמלא השוק באנשים שרצו לקנות משהו טרי. הטבח של המלון הישן התווכח על מחיר הסרטנים, "
    "אבל המוכר לא ויתר. בערב ירד גשם חזק על המפרץ וכולם מיהרו הביתה. רק מנורה אחת עוד דלקה במשרד.",
    "hy": "Նավահանգիստը խաղաղ էր, երբ առաջին նավակները վերադարձան իրենց որսով։ Ձկնորսները դասավորում էին "
    "ցանցերը, իսկ ճայերը պտտվում էին նրանց վերևում։ Կեսօրին շուկան լցվեց մարդկանցով, որոնք ուզում էին թարմ "
    "ձուկ գնել։ Հին հյուրանոցի խոհարարը վիճում էր գնի համար։ Երեկոյան ուժեղ անձրև եկավ, և բոլորը շտապեցին "
    "տուն։ Միայն մի լամպ էր դեռ վառվում այդ փոքրիկ գրասենյակում։",
    "am": "የመጀመሪያዎቹ፡ጀልባዎች፡ሲመለሱ፡ወደቡ፡ጸጥ፡ብሎ፡ነበር። ዓሣ፡አጥማጆቹ፡መረባቸውን፡ያስተካክሉ፡ነበር። ማታ፡ዝናብ፡ዘነበ።",
}
KEYWORDS = {
    "de": "Fahrrad Zubehör Damen Handy Uhren Reifen Schuhe Hotel günstig kaufen Möbel Rabatt Urlaub für mit",
    "es": "bicicleta mujer móvil relojes juguetes zapatos hotel barato gratis comprar muebles mejor en línea",
    "ru": "велосипед телефон часы шины обувь отель дешево купить мебель скидка дом свет работа деньги машина",
    "tr": "bisiklet kadın telefon saat lastik oyuncak ayakkabı otel ucuz mobilya indirim tatil kredi en iyi",
    "ja": "自転車 比較 携帯 時計 タイヤ クーポン 靴 ホテル 激安 無料 家具 割引 保険 旅行 おすすめ",
    "zh": "自行车 配件 女装 手机 手表 轮胎 玩具 鞋子 酒店 免费 购买 家具 折扣 保险 贷款",
    "hi": "साइकिल मोबाइल घड़ी टायर खिलौने जूते होटल सस्ता मुफ्त फर्नीचर छूट कपड़े बीमा घर किताबें",
}
# Each of these has words or characters that its language's list holds, although they carry no grammar.
LOOKALIKES = {
    "zh": "大衣 上海 下载 中文 最新 小说 成人 日本 地图 二手车 儿童 家用 打折 会员 照片 内衣",
    "ja": "おすすめ お得 ふるさと納税 引っ越し おもちゃ かばん 安い 美味しい お取り寄せ 出会い 占い 靴",
    "ko": "타이어 가구 영어 과일 의자 모자 이사 여행 호텔 보험 게임 가방 스타일 노트북",
    "ru": "дом свет мир вода день год окно стол телефон часы шины обувь отель мебель",
    "pt": "novo nova bom dia ano área obra bicicleta relógios sapatos grátis móveis preço viagem",
    "sr": "бицикл сатови гуме играчке ципеле јефтино куповина намештај попуст кућа Београд одећа посао",
}
# Good texts that a rule could take for junk.
PLAIN = {
    "de": "Zwiebeln schälen und fein würfeln. Butter in einem Topf erhitzen, Zwiebeln darin glasig dünsten. "
    "Kartoffeln, Möhren und Sellerie waschen, schälen, klein schneiden und zugeben. Mit Brühe ablöschen, "
    "aufkochen und zugedeckt etwa 20 Minuten köcheln lassen. Suppe fein pürieren, Sahne einrühren und mit "
    "Salz, Pfeffer und Muskat abschmecken. Würstchen in Scheiben schneiden und kurz darin erwärmen.",
    "zh": "中央氣象署表示，受東北季風影響，明天北部及東北部天氣轉涼，低溫約攝氏十六度，中南部日夜溫差大，"
    "民眾早出晚歸應注意保暖。週末起水氣增多，各地降雨機率提高，山區可能出現較大雨勢，"
    "前往登山請留意落石與坍方，並隨時掌握最新天氣資訊。",
    "ar": PROSE["ar"].replace(".", "،", 3),
    "sr": "Лука је била тиха када су се први чамци вратили са уловом. Рибари су на молу слагали мреже, а "
    "галебови су кружили изнад њих. До подне се пијаца напунила људима који су хтели да купе нешто свеже. "
    "Увече је пала киша, па су сви пожурили кући. Само је у канцеларији још горела једна лампа.",
    "ha": "Tashar jiragen ruwa ta yi shiru da safe lokacin da masunta suka dawo daga teku. Wani tsoho ya "
    "zauna a bakin ruwa yana gyara taru, kuma yara suna wasa a kusa da shi. Da rana kasuwa ta cika da mutane "
    "masu son sayen kifi. Wata mata ta ce farashin ya yi tsada, amma mai sayarwa bai rage ba. Da yamma sai "
    "aka yi ruwan sama, don haka kowa ya tafi gida.",
}
LETTERS = "gopher_quality.min_tokens_with_letters"


def reasons(step, *texts):
    return [found.reason if isinstance(found, Removal) else None for found in verdicts(step, texts)]


def recipe_with(*assignments, file=None):
    return build_recipe(file, {"inputs": "a", "output": "b"}, assignments)


@pytest.mark.parametrize("code", PROSE)
def test_prose_is_kept_as_it_is(code):
    assert verdicts(Quality(), [PROSE[code]]) == [None]


@pytest.mark.parametrize("code", KEYWORDS)
def test_keywords_go_even_with_a_stop_word_or_two(code):
    rng, words = random.Random(0), KEYWORDS[code].split()
    spam = "\n".join(" ".join(rng.sample(words, 12)) + "." for _ in range(9))
    assert reasons(Quality(rules="gopher_quality"), spam)[0].startswith("gopher_quality.min_stop_word")
    off = Quality(rules="gopher_quality", gopher_quality={"min_stop_words": None})
    assert reasons(off, spam) == [None]


@pytest.mark.parametrize(
    ("code", "separator"), [*((code, " ") for code in LOOKALIKES), ("zh", ""), ("ja", "")]
)
def test_keywords_that_look_like_stop_words_go(code, separator):
    rng, words = random.Random(0), LOOKALIKES[code].split()
    spam = "\n".join(separator.join(rng.sample(words, 12)) + "." for _ in range(9))
    assert reasons(Quality(rules="gopher_quality"), spam)[0].startswith("gopher_quality.min_stop_word")


@pytest.mark.parametrize("code", PLAIN)
def test_terse_or_unusual_prose_is_kept_and_known_by_its_code(code):
    assert verdicts(Quality(), [PLAIN[code]]) == [None]
    assert reasons(Quality(languages={code: {"max_characters": 9}}), PLAIN[code]) == ["max_characters"]


def test_thai_stop_words_are_found_as_they_are_typed():
    assert stop_words.count("ทำ นำ " * 20, "th").distinct == 2


@pytest.mark.parametrize(
    ("code", "typed"),
    [
        ("ru", str.upper),
        ("vi", lambda text: unicodedata.normalize("NFD", text)),
        ("ar", lambda text: "".join(c + "\u064e" * c.isalpha() for c in text)),
        ("ar", lambda text: text.replace("ي", "ی")),
        ("ru", lambda text: text + " apt install nginx" * 100),
    ],
    ids=["capitals", "decomposed", "vowel points", "Persian keyboard", "another script"],
)
def test_stop_words_are_found_however_they_are_typed(code, typed):
    assert stop_words.count(typed(PROSE[code]), code) == stop_words.count(PROSE[code], code) > (5, 0)


def test_marks_that_end_a_sentence_in_one_language():
    texts = [PROSE["hi"].replace("।", "|"), PROSE["hy"].replace("։", ":"), PROSE["he"] + "\u200f"]
    assert reasons(Quality(), *texts) == [None] * 3
    assert reasons(Quality(), PROSE["en"].replace(".", ":")) == ["c4.min_sentences"]


def test_every_list_that_the_detector_can_lead_to_loads():
    listed = [code for code in model.known_codes() if stop_words.has_list(code)]
    assert len(listed) > 55
    assert [stop_words.count("", code) for code in listed] == [None] * len(listed)


def test_a_language_without_a_list_is_counted(tmp_path, caplog):
    source = corpora.write_jsonl(tmp_path / "in.jsonl", [PROSE["am"], PROSE["ru"], PROSE["en"]])
    manifest = curate(source, tmp_path / "out", steps="quality")
    assert (manifest.counts.kept, manifest.steps[0].tally[NO_STOP_WORDS]) == (3, 1)
    assert "quality passed 1 record in languages for which it has no stop words" in caplog.text


@pytest.mark.parametrize("options", [{"min_stop_words": None}, {"max_characters": 9}], ids=str)
def test_no_warning_about_a_list_if_none_is_wanted_or_the_text_goes(options):
    step, tally = Quality(languages={"am": options}), Counter()
    step._judge(PROSE["am"], tally)
    assert step.warnings(tally) == []


@pytest.mark.parametrize(
    "found", [{"ceb": 0.3, "war": 0.3}, {"de": 0.3, "nl": 0.3}, {"fr": 0.6, "en": 0.3}, {"ja": 0.9}], ids=str
)
def test_a_doubtful_guess_does_not_relax_the_rules_for_english_junk(found, monkeypatch):
    monkeypatch.setattr(model, "identify", lambda text: found)
    assert reasons(Quality(rules="gopher_quality"), "cheap shoes online 42 " * 20) == [LETTERS]


@pytest.mark.parametrize("found", [{"uk": 0.53}, {"de": 0.45, "sv": 0.1}], ids=str)
def test_a_table_of_letters_does_not_confirm_a_weak_guess(found, monkeypatch):
    monkeypatch.setattr(model, "identify", lambda text: found)
    table = "".join(f"small letter {letter} 42\n" for letter in "abcdefghijklmnopабвгдежзиклмнопрстуфхцчшэюя")
    assert reasons(Quality(rules="gopher_quality"), table) == [LETTERS]


def test_an_option_applies_to_all_languages_unless_one_has_its_own():
    texts, strict = (PROSE["en"], PROSE["ru"], PROSE["fi"]), {"min_words": 500}
    short = "gopher_quality.min_words"
    assert reasons(Quality(gopher_quality=strict), *texts) == [short] * 3
    assert reasons(Quality(languages={"ru": strict}), *texts) == [None, short, None]
    assert reasons(Quality(languages={"en": strict}), *texts) == [short, None, None]
    step = Quality(gopher_quality=strict, languages={"ru": {"gopher_quality": {"min_words": None}}})
    assert reasons(step, *texts) == [short, None, short]
    step = Quality(rules=[], min_characters=999, languages={"ru": {"min_characters": 9}})
    assert reasons(step, *texts) == ["min_characters", None, "min_characters"]


def test_a_skipped_rule_applies_only_if_it_is_set_for_the_language():
    words = {"gopher_quality": {"min_word_length": 4, "min_words": 50}}
    assert reasons(Quality(**words), PROSE["vi"], PROSE["ja"]) == [None, None]
    found = reasons(Quality(languages={"vi": words, "ja": words}), PROSE["vi"], PROSE["ja"])
    assert found == ["gopher_quality.min_word_length", "gopher_quality.min_words"]


def test_a_language_may_have_its_own_sets_of_rules():
    step = Quality(rules=[], languages={"ru": {"rules": "c4"}})
    assert step.edits() == "text"
    assert verdicts(step, [f"Menu\n{PROSE[code]}" for code in ("ru", "en")]) == [PROSE["ru"], None]


@pytest.mark.parametrize(
    ("assignments", "reason"),
    [
        (["quality.remove=true"], None),
        ([f"quality.{LETTERS}=0.8"], LETTERS),
        ([f"quality.languages.ru.{LETTERS}=0.8"], LETTERS),
        ([f"quality.{LETTERS}=0.8", "quality.languages.ru.min_tokens_with_letters=auto"], None),
    ],
    ids=["default", "for all", "for one", "for all but one"],
)
def test_a_saved_recipe_tells_a_default_from_the_same_number_chosen(assignments, reason):
    recipe = recipe_with(*assignments)
    assert reasons(recipe.steps.quality, PROSE["ru"]) == [reason]
    for again in Recipe.model_validate_json(recipe.model_dump_json()), pickle.loads(pickle.dumps(recipe)):
        assert reasons(again.steps.quality, PROSE["ru"]) == [reason]
        assert again.steps.quality.cache_data() == recipe.steps.quality.cache_data()


def test_the_cache_key_follows_the_overrides_and_the_lists(monkeypatch):
    keys = [Quality().cache_data(), Quality(languages={"ru": {"min_words": 9}}).cache_data()]
    monkeypatch.setattr(stop_words, "version", lambda: "99")
    assert len(set(map(json.dumps, [*keys, Quality().cache_data()]))) == 3


def test_codes_as_people_type_them(tmp_path):
    file = tmp_path / "recipe.yaml"
    file.write_text("steps:\n quality:\n  languages:\n   no: {min_words: 1, max_words: 9}\n   RU:\n")
    recipe = recipe_with("quality.languages.no.min_words=2", "quality.languages.nb.rules=c4", file=str(file))
    assert recipe.steps.quality.languages == {
        "no": {"gopher_quality": {"min_words": 2, "max_words": 9}, "rules": "c4"},
        "ru": {},
    }


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("rus.min_words=9", "did you mean 'ru'"),
        ("pt-BR.min_words=9", "did you mean 'pt'. Regions"),
        ("cn.min_words=9", "did you mean 'zh'"),
        ("yue.min_words=9", "use 'zh'"),
        ("ru.min_wrds=9", "ru: unknown option 'min_wrds'; did you mean 'min_words'"),
        ("ru.c4.min_sentence=9", "languages.ru.c4: .* did you mean 'min_sentences'"),
        ("ru.max_word_length=9", "write gopher_quality.max_word_length or c4.max_word_length"),
        ("ru.min_tokens_with_letters=65", "min_tokens_with_letters: .* less than or equal to 1"),
        ("ru.max_words=9", "languages.ru: min_words is above max_words"),
        ("ru.annotate=true", "unknown option 'annotate'"),
        ("ru=0.7", "ru: expected options"),
        ("ru.c4=false", "ru.c4: expected options"),
    ],
)
def test_bad_overrides_are_refused(assignment, message):
    with pytest.raises(InputError, match=message):
        recipe_with(f"quality.languages.{assignment}")


@pytest.mark.skipif(not corpora.SHARED.exists(), reason="needs the news articles and the keyword lists")
def test_real_news_is_kept_in_every_language_and_spam_in_none():
    news = list(read_records(str(corpora.SHARED / "data/news.jsonl.zst")))
    for code in "el", "en", "pl", "ru", "zh":
        found = reasons(Quality(), *(article["text"] for article in news if article["lang"] == code))
        assert found.count(None) >= 0.88 * len(found) > 0, code
    spam = read_records(str(corpora.SHARED / "cases/keyword-spam.jsonl"))
    assert set(reasons(Quality(), *(page["text"] for page in spam))) == {"gopher_quality.min_stop_words"}
