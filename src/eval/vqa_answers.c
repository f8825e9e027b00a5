#include "eval/vqa_answers.h"

#include "data/question_words.h"

#include <string.h>

/* The official script passes a flag of this value where the number of replacements belongs. */
enum { MAX_PERIODS_DROPPED = 32 };

static const char marks[] = ";/[]\"{}()=+\\_-><@`,?!";

/* A word that lacks one apostrophe of these is spelt out. Those of the official list that can never
 * apply, such as "I'm" with its capital, are not here. */
static const char *const contractions[] = {
    "'ow's'at",    "'twas",          "ain't",        "aren't",       "can't",       "could've",
    "couldn't",    "couldn't've",    "didn't",       "doesn't",      "don't",       "hadn't",
    "hadn't've",   "hasn't",         "haven't",      "he'd",         "he'd've",     "he's",
    "how'd",       "how'll",         "how's",        "isn't",        "it'd",        "it'd've",
    "it'll",       "ma'am",          "might've",     "mightn't",     "mightn't've", "must've",
    "mustn't",     "needn't",        "not've",       "o'clock",      "oughtn't",    "shan't",
    "she'd've",    "should've",      "shouldn't",    "shouldn't've", "somebody'd",  "somebody'd've",
    "somebody'll", "somebody's",     "someone'd",    "someone'd've", "someone'll",  "someone's",
    "something'd", "something'd've", "something'll", "that's",       "there'd",     "there'd've",
    "there're",    "there's",        "they'd",       "they'd've",    "they'll",     "they're",
    "they've",     "wasn't",         "we'd've",      "we've",        "weren't",     "what'll",
    "what're",     "what's",         "what've",      "when's",       "where'd",     "where's",
    "where've",    "who'd",          "who'd've",     "who'll",       "who's",       "who've",
    "why'll",      "why're",         "why's",        "won't",        "would've",    "wouldn't",
    "wouldn't've", "y'all",          "y'all'd've",   "y'all'll",     "you'd",       "you'd've",
    "you'll",      "you're",         "you've"};

static void clear(mt_text *text)
{
    text->length = 0;
    if (text->data) text->data[0] = '\0';
}

void mt_vqa_trim(const char *answer, mt_text *out)
{
    const char *start = answer, *end = answer;
    for (const char *next = answer; *next;) {
        const char *here = next;
        if (mt_is_white_space(mt_next_character(&next))) continue;
        if (end == answer) start = here;
        end = next;
    }
    clear(out);
    mt_text_append(out, start, (size_t)(end - start));
    for (size_t i = 0; i < out->length; i++)
        if (out->data[i] == '\n' || out->data[i] == '\t') out->data[i] = ' ';
}

static bool is_digit(char c)
{
    return c >= '0' && c <= '9';
}

/* A mark vanishes everywhere if it touches a space anywhere, and all do if a comma is between
 * digits. Otherwise a mark parts words. */
static void find_vanishing_marks(const char *text, bool vanishes[sizeof marks])
{
    for (const char *c = text; *c; c++) {
        const char *mark = strchr(marks, *c);
        if (!mark) continue;
        vanishes[mark - marks] |= c[1] == ' ' || (c > text && c[-1] == ' ');
        if (*c == ',' && c > text && is_digit(c[-1]) && is_digit(c[1]))
            memset(vanishes, true, sizeof marks);
    }
}

static bool lacks_one_apostrophe_of(const char *word, const char *contraction)
{
    while (*word && *word == *contraction)
        word++, contraction++;
    return *contraction == '\'' && strcmp(word, contraction + 1) == 0;
}

/* NULL for an article. */
static const char *usual_spelling(const char *word)
{
    static const char *const numbers[][2] = {{"none", "0"},  {"zero", "0"},  {"one", "1"},
                                             {"two", "2"},   {"three", "3"}, {"four", "4"},
                                             {"five", "5"},  {"six", "6"},   {"seven", "7"},
                                             {"eight", "8"}, {"nine", "9"},  {"ten", "10"}};
    if (strcmp(word, "a") == 0 || strcmp(word, "an") == 0 || strcmp(word, "the") == 0) return NULL;
    for (size_t i = 0; i < MT_COUNT(numbers); i++)
        if (strcmp(word, numbers[i][0]) == 0) return numbers[i][1];
    for (size_t i = 0; i < MT_COUNT(contractions); i++)
        if (lacks_one_apostrophe_of(word, contractions[i])) return contractions[i];
    return word;
}

static void end_word(mt_text *word, mt_text *out)
{
    const char *spelling = word->length ? usual_spelling(word->data) : NULL;
    if (spelling && out->length) mt_text_append(out, " ", 1);
    if (spelling) mt_text_append(out, spelling, strlen(spelling));
    clear(word);
}

/* Once the vanishing marks are gone. */
static bool digit_is_next(const char *text, const bool vanishes[sizeof marks])
{
    for (const char *mark; *text && (mark = strchr(marks, *text)) && vanishes[mark - marks];)
        text++;
    return is_digit(*text);
}

void mt_vqa_normalise(const char *trimmed, mt_text *out)
{
    bool vanishes[sizeof marks] = {0};
    find_vanishing_marks(trimmed, vanishes);
    mt_text word = {0};
    int periods = 0;
    clear(out);
    for (const char *next = trimmed; *next;) {
        const char *mark = strchr(marks, *next);
        const uint32_t character = mt_next_character(&next);
        if (mark && vanishes[mark - marks]) continue;
        if (character == '.' && periods < MAX_PERIODS_DROPPED && !digit_is_next(next, vanishes)) {
            periods++;
        } else if (mark || mt_is_white_space(character)) {
            end_word(&word, out);
        } else {
            char bytes[4];
            mt_text_append(&word, bytes, mt_write_lower_case(character, bytes));
        }
    }
    end_word(&word, out);
    out->failed |= word.failed;
    mt_text_free(&word);
}
