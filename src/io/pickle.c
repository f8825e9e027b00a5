/* The pickle machine: a stack, marks in it, and a memo. It never recurses. */
#include "io/pickle.h"

#include "base/memory.h"
#include "base/poll.h"
#include "data/number.h"
#include "io/pickle_text.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { BLOCK = 1024, MAX_MARKS = 4096, NEWEST_PROTOCOL = 5, OPCODES_PER_POLL = 1 << 16 };

typedef mt_pickle_value value;

typedef struct {
    mt_pickle *pickle;
    char *data;
    size_t size, at;
    size_t spent; /* of MT_PICKLE_MAX_VALUES */
    value **stack, **memo;
    size_t depth, stack_capacity, memo_count, memo_capacity;
    uint32_t marks[MAX_MARKS];
    size_t mark_count;
    mt_error *err;
} machine;

static mt_status damaged(const machine *m, const char *cause)
{
    return mt_fail(m->err, MT_ERR_INPUT, "the pickle is damaged: %s", cause);
}

static mt_status spend(machine *m, size_t count)
{
    if (count > MT_PICKLE_MAX_VALUES - m->spent)
        return mt_fail(m->err, MT_ERR_INPUT, "the pickle is past the limit of %d values",
                       MT_PICKLE_MAX_VALUES);
    m->spent += count;
    return MT_OK;
}

/* The input */

static mt_status take_bytes(machine *m, uint64_t count, char **bytes)
{
    if (count > m->size - m->at) return mt_fail(m->err, MT_ERR_INPUT, "the file is cut short");
    *bytes = m->data + m->at;
    m->at += count;
    return MT_OK;
}

static mt_status take_number(machine *m, size_t width, uint64_t *number)
{
    char *bytes;
    MT_TRY(take_bytes(m, width, &bytes));
    *number = 0;
    memcpy(number, bytes, width);
    return MT_OK;
}

/* Bytes after their count, which has `width` bytes; or with no width, a line. */
static mt_status take_string(machine *m, size_t width, value *string)
{
    uint64_t length;
    if (width) {
        MT_TRY(take_number(m, width, &length));
    } else {
        const char *end = memchr(m->data + m->at, '\n', m->size - m->at);
        length = end ? (size_t)(end - m->data) - m->at : m->size;
    }
    string->length = length;
    return take_bytes(m, length + !width, &string->bytes);
}

static mt_status take_decimal(machine *m, int64_t *number)
{
    value line;
    MT_TRY(take_string(m, 0, &line));
    const char *at = line.bytes, *end = at + line.length;
    if (at < end && end[-1] == 'L') end--;
    const bool negative = at < end && *at == '-';
    uint64_t magnitude = 0;
    at += negative;
    do {
        if (at == end || *at < '0' || *at > '9') return damaged(m, "expected a number");
        magnitude = magnitude * 10 + (uint64_t)(*at - '0');
    } while (++at < end);
    *number = (int64_t)(negative ? -magnitude : magnitude);
    return MT_OK;
}

/* The stack */

static mt_status push(machine *m, value *v)
{
    if (m->depth == MT_PICKLE_MAX_VALUES) return spend(m, SIZE_MAX);
    MT_TRY(mt_reserve(&m->stack, &m->stack_capacity, m->depth + 1, sizeof(value *), m->err));
    m->stack[m->depth++] = v;
    return MT_OK;
}

static mt_status push_new(machine *m, value contents)
{
    mt_pickle *p = m->pickle;
    const size_t block = p->count / BLOCK;
    MT_TRY(spend(m, 1));
    if (p->count % BLOCK == 0) {
        MT_TRY(mt_reserve(&p->blocks, &p->block_capacity, block + 1, sizeof(value *), m->err));
        if (!(p->blocks[block] = mt_alloc(BLOCK, sizeof(value), m->err))) return MT_ERR_MEMORY;
    }
    value *v = &p->blocks[block][p->count % BLOCK];
    *v = contents;
    v->number = (uint32_t)p->count++;
    return push(m, v);
}

static size_t above_mark(const machine *m)
{
    return m->depth - (m->mark_count ? m->marks[m->mark_count - 1] : 0);
}

static mt_status need(const machine *m, size_t count)
{
    return count <= above_mark(m) ? MT_OK : damaged(m, "its stack runs out");
}

static value *top(const machine *m)
{
    return m->stack[m->depth - 1];
}

static mt_status set_mark(machine *m)
{
    if (m->mark_count == MAX_MARKS)
        return mt_fail(m->err, MT_ERR_INPUT, "the pickle nests past the limit of %d levels",
                       MAX_MARKS);
    m->marks[m->mark_count++] = (uint32_t)m->depth;
    return MT_OK;
}

enum { TO_MARK = -1 };

/* Checks that there are `wanted` values; or removes the last mark and counts those above it. */
static mt_status count_operands(machine *m, int wanted, size_t *count)
{
    *count = wanted == TO_MARK ? above_mark(m) : (size_t)wanted;
    if (wanted != TO_MARK) return need(m, *count);
    if (!m->mark_count) return damaged(m, "a mark is missing");
    m->mark_count--;
    return MT_OK;
}

static mt_status drop(machine *m, int wanted)
{
    size_t count;
    MT_TRY(count_operands(m, wanted, &count));
    m->depth -= count;
    return MT_OK;
}

/* Scalars and strings */

static mt_status push_integer(machine *m, int64_t integer)
{
    return push_new(m, (value){MT_PICKLE_INTEGER, .integer = integer});
}

static mt_status read_decimal(machine *m)
{
    int64_t number;
    MT_TRY(take_decimal(m, &number));
    return push_integer(m, number);
}

static mt_status read_integer(machine *m, size_t width)
{
    uint64_t bits;
    MT_TRY(take_number(m, width, &bits));
    return push_integer(m, width == 4 ? (int32_t)bits : (int64_t)bits);
}

static mt_status read_long(machine *m, size_t width)
{
    value digits;
    MT_TRY(take_string(m, width, &digits));
    int64_t number = digits.length && digits.bytes[digits.length - 1] & 0x80 ? -1 : 0;
    memcpy(&number, digits.bytes, digits.length < sizeof number ? digits.length : sizeof number);
    return push_integer(m, number);
}

static mt_status read_real(machine *m)
{
    uint64_t bits;
    MT_TRY(take_number(m, sizeof bits, &bits));
    bits = __builtin_bswap64(bits);
    value real = {.kind = MT_PICKLE_REAL};
    memcpy(&real.real, &bits, sizeof bits);
    return push_new(m, real);
}

static mt_status read_real_line(machine *m)
{
    value line;
    MT_TRY(take_string(m, 0, &line));
    line.bytes[line.length] = '\0';
    value real = {MT_PICKLE_REAL, .real = NAN};
    const bool negative = line.bytes[0] == '-';
    if (strcmp(line.bytes + negative, "inf") == 0)
        real.real = negative ? -INFINITY : INFINITY;
    else if (strcmp(line.bytes, "nan") != 0 && !mt_parse_number(line.bytes, '.', &real.real))
        return damaged(m, "expected a number");
    return push_new(m, real);
}

static mt_status read_string(machine *m, mt_pickle_kind kind, size_t width, bool (*decode)(value *))
{
    value string = {.kind = kind};
    MT_TRY(take_string(m, width, &string));
    return !decode || decode(&string) ? push_new(m, string) : damaged(m, "a string is misspelt");
}

/* Containers */

static mt_status add_items(machine *m, value *container, value *const *items, size_t count)
{
    MT_TRY(spend(m, count));
    const size_t needed = container->count + count;
    if (needed > container->capacity) {
        /* Most are small tuples that never grow. */
        const size_t capacity = container->count ? 2 * needed : needed;
        value **larger = mt_alloc(capacity, sizeof(value *), m->err);
        if (!larger) return MT_ERR_MEMORY;
        if (container->count) memcpy(larger, container->items, container->count * sizeof(value *));
        free(container->items);
        container->items = larger;
        container->capacity = (uint32_t)capacity;
    }
    for (size_t i = 0; i < count; i++)
        container->items[container->count++] = items[i];
    return MT_OK;
}

static mt_status make_container(machine *m, mt_pickle_kind kind, int wanted)
{
    size_t count;
    MT_TRY(count_operands(m, wanted, &count));
    if (kind == MT_PICKLE_DICT && count % 2) return damaged(m, "a key has no value");
    MT_TRY(push_new(m, (value){.kind = kind}));
    value *container = top(m);
    m->depth -= count + 1;
    MT_TRY(add_items(m, container, m->stack + m->depth, count));
    return push(m, container);
}

static mt_status fill_container(machine *m, mt_pickle_kind kind, int wanted)
{
    size_t count;
    MT_TRY(count_operands(m, wanted, &count));
    MT_TRY(need(m, count + 1));
    if (kind == MT_PICKLE_DICT && count % 2) return damaged(m, "a key has no value");
    m->depth -= count;
    const bool object = top(m)->kind == MT_PICKLE_OBJECT;
    if (object && kind == MT_PICKLE_LIST) return MT_OK;
    if (!object && top(m)->kind != kind) return damaged(m, "items have no container");
    return add_items(m, top(m), m->stack + m->depth, count);
}

/* The memo */

static mt_status take_slot(machine *m, size_t width, uint64_t *slot)
{
    return width ? take_number(m, width, slot) : take_decimal(m, (int64_t *)slot);
}

static mt_status remember(machine *m, uint64_t slot)
{
    MT_TRY(need(m, 1));
    if (slot > m->at) return damaged(m, "its memo has a gap"); /* picklers count up */
    if (slot >= m->memo_count) {
        MT_TRY(spend(m, slot + 1 - m->memo_count));
        MT_TRY(mt_reserve(&m->memo, &m->memo_capacity, slot + 1, sizeof(value *), m->err));
        while (m->memo_count <= slot)
            m->memo[m->memo_count++] = NULL;
    }
    m->memo[slot] = top(m);
    return MT_OK;
}

static mt_status put(machine *m, size_t width)
{
    uint64_t slot;
    MT_TRY(take_slot(m, width, &slot));
    return remember(m, slot);
}

static mt_status get(machine *m, size_t width)
{
    uint64_t slot;
    MT_TRY(take_slot(m, width, &slot));
    if (slot >= m->memo_count || !m->memo[slot]) return damaged(m, "its memo lacks a value");
    return push(m, m->memo[slot]);
}

/* Globals and calls */

static mt_status make_global(machine *m)
{
    MT_TRY(need(m, 2));
    m->depth -= 2;
    const value *module = m->stack[m->depth], *name = m->stack[m->depth + 1];
    if (!mt_pickle_is_string(module) || !mt_pickle_is_string(name))
        return damaged(m, "a global has no name");
    return push_new(m, (value){MT_PICKLE_GLOBAL, .module = module, .name = name});
}

static mt_status read_global(machine *m)
{
    MT_TRY(read_string(m, MT_PICKLE_TEXT, 0, NULL));
    MT_TRY(read_string(m, MT_PICKLE_TEXT, 0, NULL));
    return make_global(m);
}

static mt_status make_persistent(machine *m)
{
    MT_TRY(need(m, 1));
    const value *id = m->stack[--m->depth];
    return push_new(m, (value){MT_PICKLE_PERSISTENT, .id = id});
}

/* Python 2 passes an OrderedDict its pairs. */
static mt_status add_pairs(machine *m, value *dict, const value *pairs)
{
    const value *pair;
    for (size_t i = 0; (pair = mt_pickle_item(pairs, i)) && mt_pickle_item(pair, 1); i++)
        MT_TRY(add_items(m, dict, pair->items, 2));
    return MT_OK;
}

/* Records a call. Those that only spell bytes or a dictionary become that. */
static mt_status make_call(machine *m)
{
    MT_TRY(need(m, 2));
    m->depth -= 2;
    const value call = {MT_PICKLE_OBJECT, .callable = m->stack[m->depth],
                        .arguments = m->stack[m->depth + 1]};
    const value *first = mt_pickle_item(call.arguments, 0);
    if (mt_pickle_call_of(&call, "_codecs", "encode") && mt_pickle_is_string(first) &&
        mt_pickle_equals(mt_pickle_item(call.arguments, 1), "latin1")) {
        value *text = call.arguments->items[0];
        return mt_pickle_to_latin1(text) ? push(m, text) : damaged(m, "bytes are misspelt");
    }
    if (!first && (mt_pickle_call_of(&call, "__builtin__", "bytes") ||
                   mt_pickle_call_of(&call, "builtins", "bytes")))
        return push_new(m, (value){MT_PICKLE_BYTES, .bytes = m->data});
    MT_TRY(push_new(m, call));
    return mt_pickle_call_of(&call, "collections", "OrderedDict") ? add_pairs(m, top(m), first)
                                                                  : MT_OK;
}

/* The calls of Python 2's classes: INST names the class, and OBJ has it first after the mark. */
static mt_status make_instance(machine *m, bool named)
{
    if (named) {
        MT_TRY(make_container(m, MT_PICKLE_LIST, TO_MARK));
        MT_TRY(read_global(m));
        value *class = top(m);
        m->stack[m->depth - 1] = m->stack[m->depth - 2];
        m->stack[m->depth - 2] = class;
    } else {
        size_t count;
        MT_TRY(need(m, 1));
        MT_TRY(count_operands(m, TO_MARK, &count));
        MT_TRY(make_container(m, MT_PICKLE_LIST, (int)count - 1));
    }
    return make_call(m);
}

static mt_status set_state(machine *m)
{
    MT_TRY(need(m, 2));
    const value *state = m->stack[--m->depth];
    if (top(m)->kind == MT_PICKLE_OBJECT) top(m)->state = state;
    return MT_OK;
}

static mt_status check_protocol(machine *m)
{
    uint64_t protocol;
    MT_TRY(take_number(m, 1, &protocol));
    if (protocol <= NEWEST_PROTOCOL) return MT_OK;
    return mt_fail(m->err, MT_ERR_INPUT, "the pickle has protocol %d; mtrain reads 0 to %d",
                   (int)protocol, NEWEST_PROTOCOL);
}

/* The names are those of Python's pickletools. */
static mt_status step(machine *m, unsigned opcode)
{
    const mt_pickle_kind list = MT_PICKLE_LIST, dict = MT_PICKLE_DICT;
    const mt_pickle_kind text = MT_PICKLE_TEXT, bytes = MT_PICKLE_BYTES;
    uint64_t unused;
    /* clang-format off */
    switch (opcode) {
    case 0x80: /* PROTO */            return check_protocol(m);
    case 0x95: /* FRAME */            return take_number(m, 8, &unused);
    case '(':  /* MARK */             return set_mark(m);
    case '0':  /* POP */              return drop(m, above_mark(m) ? 1 : TO_MARK);
    case '1':  /* POP_MARK */         return drop(m, TO_MARK);
    case '2':  /* DUP */              MT_TRY(need(m, 1)); return push(m, top(m));

    case 'N':  /* NONE */             return push_new(m, (value){.kind = MT_PICKLE_NONE});
    case 0x88: /* NEWTRUE */          return push_integer(m, 1);
    case 0x89: /* NEWFALSE */         return push_integer(m, 0);
    case 'I':  /* INT */
    case 'L':  /* LONG */             return read_decimal(m);
    case 'K':  /* BININT1 */          return read_integer(m, 1);
    case 'M':  /* BININT2 */          return read_integer(m, 2);
    case 'J':  /* BININT */           return read_integer(m, 4);
    case 0x8a: /* LONG1 */            return read_long(m, 1);
    case 0x8b: /* LONG4 */            return read_long(m, 4);
    case 'F':  /* FLOAT */            return read_real_line(m);
    case 'G':  /* BINFLOAT */         return read_real(m);

    case 'S':  /* STRING */           return read_string(m, bytes, 0, mt_pickle_unquote);
    case 'U':  /* SHORT_BINSTRING */
    case 'C':  /* SHORT_BINBYTES */   return read_string(m, bytes, 1, NULL);
    case 'T':  /* BINSTRING */
    case 'B':  /* BINBYTES */         return read_string(m, bytes, 4, NULL);
    case 0x8e: /* BINBYTES8 */
    case 0x96: /* BYTEARRAY8 */       return read_string(m, bytes, 8, NULL);
    case 'V':  /* UNICODE */          return read_string(m, text, 0, mt_pickle_unescape);
    case 0x8c: /* SHORT_BINUNICODE */ return read_string(m, text, 1, NULL);
    case 'X':  /* BINUNICODE */       return read_string(m, text, 4, NULL);
    case 0x8d: /* BINUNICODE8 */      return read_string(m, text, 8, NULL);

    case ']':  /* EMPTY_LIST */
    case ')':  /* EMPTY_TUPLE */
    case 0x8f: /* EMPTY_SET */        return make_container(m, list, 0);
    case 0x85: /* TUPLE1 */           return make_container(m, list, 1);
    case 0x86: /* TUPLE2 */           return make_container(m, list, 2);
    case 0x87: /* TUPLE3 */           return make_container(m, list, 3);
    case 'l':  /* LIST */
    case 't':  /* TUPLE */
    case 0x91: /* FROZENSET */        return make_container(m, list, TO_MARK);
    case 'a':  /* APPEND */           return fill_container(m, list, 1);
    case 'e':  /* APPENDS */
    case 0x90: /* ADDITEMS */         return fill_container(m, list, TO_MARK);
    case '}':  /* EMPTY_DICT */       return make_container(m, dict, 0);
    case 'd':  /* DICT */             return make_container(m, dict, TO_MARK);
    case 's':  /* SETITEM */          return fill_container(m, dict, 2);
    case 'u':  /* SETITEMS */         return fill_container(m, dict, TO_MARK);

    case 'p':  /* PUT */              return put(m, 0);
    case 'q':  /* BINPUT */           return put(m, 1);
    case 'r':  /* LONG_BINPUT */      return put(m, 4);
    case 0x94: /* MEMOIZE */          return remember(m, m->memo_count);
    case 'g':  /* GET */              return get(m, 0);
    case 'h':  /* BINGET */           return get(m, 1);
    case 'j':  /* LONG_BINGET */      return get(m, 4);

    case 'c':  /* GLOBAL */           return read_global(m);
    case 0x93: /* STACK_GLOBAL */     return make_global(m);
    case 'R':  /* REDUCE */
    case 0x81: /* NEWOBJ */           return make_call(m);
    case 0x92: /* NEWOBJ_EX */        MT_TRY(drop(m, 1)); return make_call(m);
    case 'i':  /* INST */             return make_instance(m, true);
    case 'o':  /* OBJ */              return make_instance(m, false);
    case 'b':  /* BUILD */            return set_state(m);
    case 'P':  /* PERSID */           MT_TRY(read_string(m, text, 0, NULL)); return make_persistent(m);
    case 'Q':  /* BINPERSID */        return make_persistent(m);
    case 0x97: /* NEXT_BUFFER */
        return mt_fail(m->err, MT_ERR_INPUT, "the pickle's buffers were kept outside the file");
    default:                          return damaged(m, "an opcode is unknown");
    }
    /* clang-format on */
}

static mt_status run(machine *m, mt_stop stop, size_t *place)
{
    MT_TRY(mt_reserve(&m->stack, &m->stack_capacity, BLOCK, sizeof(value *), m->err));
    for (size_t done = 0;; done++) {
        uint64_t opcode;
        if (done % OPCODES_PER_POLL == 0) MT_TRY(mt_poll(stop, m->err));
        *place = m->at;
        MT_TRY(take_number(m, 1, &opcode));
        if (opcode == '.') return need(m, 1);
        MT_TRY(step(m, (unsigned)opcode));
    }
}

mt_status mt_pickle_parse(const char *name, char *data, size_t size, size_t *offset, mt_stop stop,
                          mt_pickle *pickle, mt_error *err)
{
    *pickle = (mt_pickle){0};
    machine m = {.pickle = pickle, .data = data, .size = size, .at = *offset, .err = err};
    size_t place = m.at;
    const mt_status status = run(&m, stop, &place);
    if (status == MT_OK) pickle->root = top(&m);
    if (status == MT_ERR_INPUT) mt_error_prefix(err, "%s: byte %zu", name, place);
    *offset = m.at;
    free(m.stack);
    free(m.memo);
    return status;
}

const mt_pickle_value *mt_pickle_at(const mt_pickle *pickle, size_t number)
{
    return &pickle->blocks[number / BLOCK][number % BLOCK];
}

void mt_pickle_free(mt_pickle *pickle)
{
    for (size_t i = 0; i < pickle->count; i++)
        free(mt_pickle_at(pickle, i)->items);
    for (size_t i = 0; i * BLOCK < pickle->count; i++)
        free(pickle->blocks[i]);
    free(pickle->blocks);
    *pickle = (mt_pickle){0};
}
