"""Writes VQA files, and states the challenge's accuracy and vqa.pytorch's tokenising in Python."""

import json
import re
from collections import Counter
from statistics import fmean

MARKS = ';/[]"{}()=+\\_-><@`,?!'
NUMBERS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"]
DIGITS = {word: str(value) for value, word in enumerate(NUMBERS)} | {"none": "0"}
ENDINGS = {
    "n't": "ai are ca could did does do had has have is might must need ought sha should was were"
    " wo would",
    "n't've": "could had might should would",
    "'ve": "could might must not should they we what where who would you",
    "'d": "he how it somebody someone something there they where who you",
    "'d've": "he it she somebody someone something there they we who y'all you",
    "'ll": "how it somebody someone something they what who why y'all you",
    "'re": "there they what why you",
    "'s": "he how somebody someone that there what when where who why",
}
CONTRACTIONS = [stem + ending for ending, stems in ENDINGS.items() for stem in stems.split()]
CONTRACTIONS += ["ma'am", "o'clock", "'ow's'at", "'twas", "y'all"]
MISSPELT = {
    word[:at] + word[at + 1 :]: word
    for word in CONTRACTIONS
    for at in range(len(word))
    if word[at] == "'"
}


def normalised(answer):
    thousands = re.search("[0-9],[0-9]", answer)
    table = {
        ord(mark): "" if thousands or f"{mark} " in answer or f" {mark}" in answer else " "
        for mark in MARKS
    }
    words = re.sub(r"\.(?![0-9])", "", answer.translate(table), count=32).lower().split()
    words = [DIGITS.get(word, word) for word in words if word not in ("a", "an", "the")]
    return " ".join(MISSPELT.get(word, word) for word in words)


def accuracy(given, people):
    given, *people = (re.sub("[\n\t]", " ", answer).strip() for answer in (given, *people))
    if len(set(people)) > 1:
        given, people = normalised(given), [normalised(answer) for answer in people]
    others = (people[:out] + people[out + 1 :] for out in range(len(people)))
    return fmean(min(1, rest.count(given) / 3) for rest in others)


def words_of(question):
    return re.sub("[-/]", " ", re.sub(r"""[?!'"$:@(),.;]""", "", question.lower())).split()


def question(number, text="Is it?", answers=("yes",) * 10, image=None, **more):
    """One question and its annotation, in one record."""
    return {
        "question_id": number,
        "image_id": number // 10 if image is None else image,
        "question": text,
        "question_type": "is",
        "answer_type": "other",
        "multiple_choice_answer": Counter(answers).most_common(1)[0][0],
        "answers": [
            {"answer": answer, "answer_confidence": "yes", "answer_id": person + 1}
            for person, answer in enumerate(answers)
        ],
    } | more


def documents(records):
    """The question file's and the annotation file's, with the official keys around the lists."""
    header = {"info": {"year": 2017}, "license": {"name": "CC"}, "data_subtype": "val2014"}
    asked = [{key: r[key] for key in ("image_id", "question", "question_id")} for r in records]
    answered = [{key: value for key, value in r.items() if key != "question"} for r in records]
    return header | {"questions": asked}, header | {"annotations": answered, "data_type": "mscoco"}


def save(path, document):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(document))
    return path


def write_split(folder, split, records, annotated=True, version="v2_", subfolders=("", "")):
    """Under the official names."""
    asked, answered = documents(records)
    save(folder / subfolders[0] / f"{version}OpenEnded_mscoco_{split}_questions.json", asked)
    if annotated:
        save(folder / subfolders[1] / f"{version}mscoco_{split}_annotations.json", answered)
    return folder


def save_results(path, answers):
    """`answers` is by question id."""
    return save(path, [{"answer": text, "question_id": key} for key, text in answers.items()])
