"""Reading VQA data, its vocabularies, the built-in questions, and the accuracy."""

import json
import random
from collections import Counter, defaultdict
from statistics import fmean

import pytest
import question_files as vqa
from question_files import documents, question, save, save_results, write_split

ANSWER_TYPES = {"yes/no": "accuracy_yes_no", "number": "accuracy_number", "other": "accuracy_other"}


@pytest.fixture(scope="module")
def read(tool):
    def run(path, *settings, mode="train", answers=2000, min_count=1, status=0):
        keys = [f"data.path={path}"] if path else []
        result = tool("read_questions")(mode, answers, min_count, *keys, *settings, status=status)
        return result.stderr if status else json.loads(result.stdout) | {"log": result.stderr}

    return run


@pytest.fixture(scope="module")
def score(mtrain):
    def run(truth, results, *flags, status=0):
        words = ("score", "--metric", "vqa", "--truth", truth, "--results", results, "--json")
        result = mtrain(*words, *flags, status=status)
        return result.stderr if status else json.loads(result.stdout)

    return run


def ids(split):
    return [item["id"] for item in split["questions"]]


def numbered(first, count=3):
    return [question(number) for number in range(first, first + count)]


def write_official(folder, **options):
    write_split(folder, "train2014", numbered(10), **options)
    write_split(folder, "val2014", numbered(20), **options)
    write_split(folder, "test2015", numbered(30, 5), annotated=False, **options)
    return write_split(folder, "test-dev2015", numbered(30), annotated=False, **options)


def test_the_real_sample_gets_the_vocabularies_of_the_reference(read, shared_data):
    folder = shared_data("vqa-v2-200")
    asked = json.loads((folder / "questions.json").read_text())["questions"]
    answered = json.loads((folder / "annotations.json").read_text())["annotations"]
    texts = {item["question_id"]: item["question"] for item in asked}
    counts = Counter(item["multiple_choice_answer"] for item in answered)
    answers = [text for _, text in sorted(((n, t) for t, n in counts.items()), reverse=True)][:30]
    kept = {a["question_id"]: a for a in answered if a["multiple_choice_answer"] in answers}
    word_counts = Counter(word for key in kept for word in vqa.words_of(texts[key]))

    got = read(folder, "data.val_fraction=0", answers=30, min_count=2)
    words = got["vocabulary"]["words"]
    assert got["vocabulary"]["answers"] == answers
    assert sorted(words) == sorted(word for word, count in word_counts.items() if count >= 2)
    assert ids(got["train"]) == sorted(kept)
    assert f"leaves out {200 - len(kept)} of the 200" in got["log"]
    for item in got["train"]["questions"]:
        truth = kept[item["id"]]
        expected = [words.index(w) + 2 if w in words else 1 for w in vqa.words_of(item["text"])]
        assert (item["text"], item["image"]) == (texts[item["id"]], truth["image_id"])
        assert item["answers"] == [answer["answer"] for answer in truth["answers"]]
        assert list(ANSWER_TYPES)[item["answer_type"]] == truth["answer_type"]
        assert (item["length"], item["ids"]) == (len(expected), (expected + [0] * 26)[:26])


def test_words(read, tmp_path):
    texts = ['What\'s the man/woman-doing, "here"?', "ÉTÉ  à\tΑΘΗΝΑ: $5.00 #1 & (more);", "a " * 40]
    cases = [(text, vqa.words_of(text)[:26]) for text in texts]
    cases += [("What\u2019s \u201cthat\u201d", ["whats", "that"]), ("é" * 200, ["é" * 127])]
    cases += [("?", ["<unknown>"])]
    write_split(tmp_path, "train", [question(i, text) for i, (text, _) in enumerate(cases)])
    got = read(tmp_path)
    names = ["<padding>", "<unknown>", *got["vocabulary"]["words"]]
    for item, (_, expected) in zip(got["train"]["questions"], cases, strict=True):
        assert [names[i] for i in item["ids"][: item["length"]]] == expected


@pytest.mark.parametrize("version", ["", "v2_"])
@pytest.mark.parametrize(
    "subfolders", [("", ""), ("Questions", "Annotations"), ("raw/annotations",) * 2]
)
def test_official_layouts(read, tmp_path, version, subfolders):
    write_official(tmp_path, version=version, subfolders=subfolders)
    choices = tmp_path / subfolders[0] / f"{version}MultipleChoice_mscoco_val2014_questions.json"
    save(choices, documents(numbered(90))[0])
    got = read(tmp_path, mode="eval:test-dev")
    assert [(got[role]["split"], ids(got[role])) for role in ("train", "val", "eval")] == [
        ("train2014", [10, 11, 12]),
        ("val2014", [20, 21, 22]),
        ("test-dev2015", [30, 31, 32]),
    ]
    assert not got["eval"]["questions"][0]["answers"] and not got["log"]
    assert read(tmp_path, mode="eval")["eval"] == got["val"]
    for file in tmp_path.rglob("*train2014*"):
        assert read(file)["train"] == got["train"]


def test_choosing_splits(read, tmp_path):
    write_official(tmp_path)
    assert read(tmp_path, mode="eval:test")["eval"]["split"] == "test2015"
    assert "the splits are" in read(tmp_path, mode="eval:nope", status=2)
    assert "no annotation file" in read(tmp_path, "data.train_split=test", status=2)
    both = read(tmp_path, "data.train_split=trainval", "data.val_fraction=0")
    assert ids(both["train"]) == [10, 11, 12, 20, 21, 22] and "val" not in both
    write_split(tmp_path, "train2014", numbered(70), version="")
    got = read(tmp_path)
    assert ids(got["train"]) == [10, 11, 12] and "v1_train2014" in got["log"]
    assert ids(read(tmp_path, "data.train_split=v1_train2014")["train"]) == [70, 71, 72]
    write_official(tmp_path / "copy")
    assert "give the path of one data set" in read(tmp_path, status=2)


def test_files_of_other_names(read, tmp_path):
    asked, answered = documents(numbered(10))
    for split in ("train", "val"):
        save(tmp_path / "folders" / split / "questions.json", asked)
        save(tmp_path / "folders" / split / "annotations.json", answered)
    assert read(tmp_path / "folders")["val"]["split"] == "val"
    save(tmp_path / "pair" / "q.json", asked)
    save(tmp_path / "pair" / "a.json", answered)
    save(tmp_path / "one.json", asked | answered)
    save(tmp_path / "reversed.json", answered | asked)
    for got in (
        read(tmp_path / "pair"),
        read(tmp_path / "pair" / "q.json", f"data.join={tmp_path / 'pair' / 'a.json'}"),
        read(tmp_path / "one.json"),
        read(tmp_path / "reversed.json"),
    ):
        assert [item["main"] for item in got["train"]["questions"]] == ["yes"] * 3


def test_whole_images_are_held_out_whatever_the_order(read, tmp_path):
    records = numbered(0, 1000)
    got = read(write_split(tmp_path / "a", "train", records), "data.val_fraction=0.2", mode="eval")
    train, val = ({item["image"] for item in got[role]["questions"]} for role in ("train", "val"))
    assert not train & val and 15 <= len(val) <= 25
    assert sorted(ids(got["train"]) + ids(got["val"])) == list(range(1000))
    assert got["eval"] == got["val"]
    write_split(tmp_path / "b", "train", records[::-1])
    assert read(tmp_path / "b", "data.val_fraction=0.2", mode="eval:val")["eval"] == got["val"]
    assert read(tmp_path / "b", "data.val_fraction=0.2", "data.split_seed=5")["val"] != got["val"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_what_other_tools_write(read, tmp_path, encoding):
    asked = [
        {"question_id": "7", "image_id": "café.jpg", "question": "Où?", "extra": {"question": 1}},
        {"question_id": 8.0, "image_id": "0012", "question": "How many?"},
        {"question_id": 9, "image_id": 12, "question": "Is it?"},
    ]
    answered = [
        {"question_id": 8, "answers": [3, 2, {"answer": 2}], "answer_type": None},
        {"question_id": 7, "answers": ["là", "ici"], "answer_type": "unanswerable"},
        {"question_id": 9, "multiple_choice_answer": "no"},
        {"question_id": 10, "answers": ["stray"]},
    ]
    for key, items in (("questions", asked), ("annotations", answered)):
        text = json.dumps({key: items}, ensure_ascii=False, indent=1)
        (tmp_path / f"{key}.json").write_text(text, encoding, newline="\r\n")
    got = read(tmp_path, "data.val_fraction=0")
    keys = ("image", "image_name", "text", "main", "answers", "answer_type")
    assert [[item[key] for key in keys] for item in got["train"]["questions"]] == [
        [0, "café.jpg", "Où?", "là", ["là", "ici"], 2],
        [12, "", "How many?", "2", ["3", "2", "2"], 1],
        [12, "", "Is it?", "no", ["no"], 0],
    ]
    assert "annotations of no question" in got["log"] and "unanswerable" in got["log"]


@pytest.mark.parametrize(
    ("key", "change", "cause"),
    [
        ("questions", {"question": None}, 'question 11: has no "question"'),
        ("questions", {"question": ["a"]}, '"question" must be text'),
        ("questions", {"question": "a" * 4097}, "limit of 4096 bytes"),
        ("questions", {"question": "a\0b"}, "NUL"),
        ("questions", {"image_id": 1.5}, "whole number or a name"),
        ("questions", {"question_id": "x"}, 'entry 2 of "questions": "question_id" must be'),
        ("questions", {"question_id": 10}, "have the id 10"),
        ("annotations", {"question_id": 10}, "question 10: is annotated twice"),
        ("annotations", {"question_id": 99}, "no annotation of question 11"),
        ("annotations", {"image_id": 5}, "question 11: is about another image"),
        ("annotations", {"answers": "yes"}, "must be a list"),
        ("annotations", {"answers": [{"text": "yes"}]}, 'needs one "answer"'),
        ("annotations", {"answers": [["yes"]]}, '"answer" must be text'),
        ("annotations", {"answers": ["yes"] * 256}, "limit of 255 answers"),
        ("annotations", {"answers": [], "multiple_choice_answer": None}, 'has no "answers"'),
    ],
)
def test_bad_entries(read, tmp_path, key, change, cause):
    both = dict(zip(("questions", "annotations"), documents(numbered(10)), strict=True))
    both[key][key][1] |= change
    for name, document in both.items():
        save(tmp_path / f"{name}.json", document)
    message = read(tmp_path, status=2)
    assert f"{key}.json" in message and cause in message


@pytest.mark.parametrize("pattern", ["*train2014_questions*", "*train2014_annotations*"])
@pytest.mark.parametrize("kept", [0, 20, -20])
def test_cut_off_files(read, tmp_path, pattern, kept):
    (file,) = write_official(tmp_path).glob(pattern)
    file.write_bytes(file.read_bytes()[:kept])
    assert read(tmp_path, status=2).startswith(f"error: {file}:")


def test_paths_without_questions(read, mtrain, tmp_path):
    assert "no VQA questions found" in read(tmp_path, status=2)
    assert "cannot open" in read(tmp_path / "absent", status=2)
    assert "is an archive" in read(save(tmp_path / "v2_Questions.zip", 0), status=2)
    lone = save(tmp_path / "annotations.json", documents(numbered(10))[1])
    assert "questions of these annotations were not found" in read(tmp_path, status=2)
    for path in (tmp_path, lone):
        refused = mtrain("convert", "--data", path, "--out", tmp_path / "coco.json", status=2)
        assert "holds VQA questions and no boxes" in refused.stderr


def test_questions_are_compact(tool, tmp_path):
    records = [question(n, f"What is thing {n % 2500} in this picture?") for n in range(5000)]
    path = f"data.path={write_split(tmp_path, 'train', records)}"
    assert int(tool("read_questions")("train", 0, 0, path).stdout) < 120 * len(records)


def test_built_in_questions_need_the_picture(read):
    got = read(None, "data.builtin_train=600", "data.builtin_val=300")
    tallies = defaultdict(Counter)
    for item in got["train"]["questions"]:
        tallies[item["text"]][item["main"]] += 1
    assert {text.split()[1] for text in tallies} == {"colour", "shape", "many", "there"}
    val = got["val"]["questions"]
    blind = fmean(tallies[item["text"]].most_common(1)[0][0] == item["main"] for item in val)
    assert blind < 0.45 and len(val) > 1000
    assert all(1 not in item["ids"] for item in val)


PIECES = [*vqa.MARKS, *".. ,\t\n\r'%&:\u00a0\u2003", "1", "20", "A", "an", "The", "Dog", "É", "x"]
PIECES += [*vqa.DIGITS, "Two", "eleven", "lets", "let's", "shes", "she's", "im", "i'm", "." * 33]


def awkward_cases(count):
    """Pairs of an answer and ten people's, many of which are equal only once normalised."""
    rng = random.Random(0)
    for wrong, right in vqa.MISSPELT.items():
        yield wrong.upper(), [right] * 4 + ["no"] * 6
    for agreeing in range(11):
        yield "yes", ["yes"] * agreeing + ["no"] * (10 - agreeing)
    for given in ("Yes", "yes.", " yes\n"):
        yield given, ["yes"] * 9 + ["\tyes "]
    for _ in range(count):
        given = "".join(rng.choices(PIECES + [" "] * 8, k=rng.randint(0, 7)))
        plain = vqa.normalised(given.replace("\n", " ").replace("\t", " ").strip())
        pool = [plain, plain, plain.replace(" ", ""), given, "other", "".join(given.split())]
        yield given, rng.choices(pool, k=rng.choice([2, 3, 10, 10, 10]))


def test_accuracy_of_each_question(score, tmp_path):
    cases = list(awkward_cases(3000))
    records = [
        question(i, answers=people, question_type=str(i), answer_type=list(ANSWER_TYPES)[i % 3])
        for i, (_, people) in enumerate(cases)
    ]
    results = save_results(tmp_path / "r.json", {i: given for i, (given, _) in enumerate(cases)})
    got = score(write_split(tmp_path / "data", "val2014", records), results)
    expected = [vqa.accuracy(*case) for case in cases]
    for item in got["question_types"]:
        number = int(item["name"])
        assert item["accuracy"] == pytest.approx(expected[number], abs=1e-12), cases[number]
    assert got["questions"] == len(got["question_types"]) == len(cases)
    assert got["accuracy"] == pytest.approx(fmean(expected), abs=1e-12)
    for first, key in enumerate(ANSWER_TYPES.values()):
        assert got[key] == pytest.approx(fmean(expected[first::3]), abs=1e-12)


def test_accuracy_on_the_real_sample(score, shared_data, tmp_path):
    folder = shared_data("vqa-v2-200")
    answered = json.loads((folder / "annotations.json").read_text())["annotations"]
    people = {item["question_id"]: [a["answer"] for a in item["answers"]] for item in answered}
    given = {key: answers[key % 10].title() for key, answers in people.items()}
    got = score(folder, save_results(tmp_path / "r.json", given))
    for name, key in ANSWER_TYPES.items():
        keys = [item["question_id"] for item in answered if item["answer_type"] == name]
        assert got[key] == pytest.approx(fmean(vqa.accuracy(given[k], people[k]) for k in keys))


def test_scoring_single_answers_against_annotations_alone(mtrain, score, tmp_path):
    records = [question(n, answers=["cat"]) for n in range(4)]
    truth = save(tmp_path / "truth.json", documents(records)[1])
    results = save_results(tmp_path / "r.json", {0: "cat", 1: "cat", 2: "cat", 3: "dog"})
    got = score(truth, results)
    assert (got["accuracy"], got["accuracy_other"], got["accuracy_number"]) == (0.75, 0.75, -1)
    table = mtrain("score", "--metric", "vqa", "--truth", truth, "--results", results).stdout
    assert table.split()[-6:] == ["all", "4", "75.00%", "other", "4", "75.00%"]


@pytest.mark.parametrize(
    ("results", "cause"),
    [
        ([{"question_id": 20, "answer": "a"}], "no answer to 2 of the 3 questions"),
        ([{"question_id": 5, "answer": "a"}], "question 5 is not in split val2014"),
        ([{"question_id": 20, "answer": "a"}] * 2, "answered twice"),
        ([{"question_id": 20}], 'has no "answer"'),
        ([{"question_id": 20, "answer": ["a"]}], "must be text"),
        ({"20": "a"}, "expected a list"),
    ],
)
def test_bad_results(score, tmp_path, results, cause):
    message = score(write_official(tmp_path / "data"), save(tmp_path / "r.json", results), status=2)
    assert "r.json" in message and cause in message
