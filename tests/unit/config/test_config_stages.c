/* [stage.NAME] sections: what each stage gets, what overrides it, and what is refused. */
#include "support/support.h"

#include "base/config_stages.h"

#include <stdio.h>

static mt_config config, stage;

static mt_status load(const char *text, mt_error *err)
{
    write_text("a/run.ini", text);
    mt_config_defaults(&config);
    return mt_config_load(&config, "a/run.ini", err);
}

static const mt_config *of(int number)
{
    mt_error err;
    assert_ok(mt_config_of_stage(&config, number, &stage, &err));
    return &stage;
}

static const char two_stages[] = "[train]\nlr = 1\nseed = 5\n"
                                 "[Stage.One]\nmodel.type = rpn\ntrain.epochs = 3\n"
                                 "[stage.two]\nproposals = ONE\ndata.proposals = p.pkl\n"
                                 "[stage.two.train]\nlr = 2\nsteps = 7\n";

static void a_stage_has_its_own_keys_over_the_rest(void **state)
{
    (void)state;
    mt_error err;
    assert_ok(load(two_stages, &err));
    assert_int_equal(config.stages.count, 2);
    assert_int_equal(mt_config_find_stage(&config, "one"), 0);
    assert_true(config.model.type == MT_DETECTOR_FASTER_RCNN && config.train.lr == 1);

    assert_true(of(0)->model.type == MT_DETECTOR_RPN && stage.train.lr == 1);
    assert_true(stage.train.epochs == 3 && stage.train.seed == 5 && stage.stages.count == 0);
    assert_true(of(1)->model.type == MT_DETECTOR_FASTER_RCNN && stage.train.lr == 2);
    assert_true(stage.train.steps == 7 && stage.train.epochs == 0 && stage.train.seed != 5);
    assert_string_equal(stage.data.proposals.values[0], "a/p.pkl");
    assert_string_equal(mt_config_origin(&stage, "train.lr"), "a/run.ini:11");
    assert_int_equal(mt_config_stage_link(&config, 1, MT_LINK_PROPOSALS).from, 0);
    assert_int_equal(mt_config_stage_link(&config, 1, MT_LINK_HEAD).from, MT_FROM_AUTO);
}

static void later_layers_reach_into_every_stage(void **state)
{
    (void)state;
    mt_error err;
    write_text("a/base.ini", two_stages);
    assert_ok(load("extends = base.ini\n[stage.one]\ntrain.lr = 4\n"
                   "[train]\nlr = 3\n[model]\ntype = mask_rcnn\n",
                   &err));
    assert_true(of(0)->train.lr == 4 && stage.model.type == MT_DETECTOR_RPN);
    assert_true(of(1)->train.lr == 3 && stage.model.type == MT_DETECTOR_MASK_RCNN);

    assert_ok(mt_config_assign(&config, "train.steps=2", &err));
    assert_true(of(0)->train.steps == 2 && stage.train.epochs == 0 && of(1)->train.steps == 2);
    assert_ok(mt_config_assign(&config, "stage.two.train.lr=8", &err));
    assert_ok(mt_config_assign(&config, "stage.two.train.lr=9", &err));
    assert_ok(mt_config_assign(&config, "train.lr=6", &err));
    assert_true(of(0)->train.lr == 6 && of(1)->train.lr == 9);
}

static void written_stages_read_back(void **state)
{
    (void)state;
    mt_error err;
    mt_text first = {0}, second = {0}, result = {0};
    assert_ok(load(two_stages, &err));
    mt_config_write_stages(&config, MT_CONFIG_RESULT, &result);
    assert_string_equal(result.data, "\n[stage.one]\nmodel.type = rpn\ntrain.epochs = 3\n"
                                     "\n[stage.two]\nproposals = one\ntrain.steps = 7\n"
                                     "train.lr = 2\n");
    mt_config_write_stages(&config, MT_CONFIG_ALL, &first);
    assert_ok(load(first.data, &err));
    assert_int_equal(of(1)->data.proposals.values[0][0], '/');
    mt_config_write_stages(&config, MT_CONFIG_ALL, &second);
    assert_string_equal(first.data, second.data);
    mt_text_free(&first);
    mt_text_free(&second);
    mt_text_free(&result);
}

static void mistakes_are_named(void **state)
{
    (void)state;
    static const char *const cases[][3] = {
        {"[stage]", "run.ini:1", "expected [stage.NAME]"},
        {"[stage 1]", "run.ini:1", "did you mean [stage.NAME]?"},
        {"[stage.a/b]", "run.ini:1", "letters, digits"},
        {"[stage.a23456789012345678901234567890123]", "run.ini:1", "1 to 31"},
        {"[stage.initial]", "run.ini:1", "cannot be called initial"},
        {"[stage.a.trian]", "run.ini:1", "did you mean [train]?"},
        {"[stage.a]\nlr = 1", "run.ini:2", "did you mean train.lr?"},
        {"[stage.a]\nbackbone = initial", "run.ini:2", "did you mean weights.backbone?"},
        {"[stage.a]\nproposal = files", "run.ini:2", "did you mean proposals?"},
        {"[stage.a]\ntrain.lr = fast", "run.ini:2", "train.lr = fast: expected a number"},
        {"[stage.a]\ntrain.lr = 1\ntrain.lr = 2", "run.ini:3", "already set on line 2"},
        {"[stage.a]\ntrain.steps = 1\ntrain.epochs = 2", "run.ini:3", "conflicts with train.steps"},
        {"[stage.a]\nmodel.backbone = vgg16", "same in all stages", "set it in [model]"},
        {"[stage.a]\ndata.path = x", "same in all stages", "set it in [data]"},
        {"[stage.a]\nweights = a", "run.ini:2", "no stage comes before"},
        {"[stage.a]\n[stage.b]\n[stage.c]\nproposals = c", "run.ini:4", "earlier stage: a, b"}};
    mt_error err;
    for (size_t i = 0; i < MT_COUNT(cases); i++)
        assert_fails(load(cases[i][0], &err), MT_ERR_INPUT, cases[i][1], cases[i][2]);

    assert_ok(load(two_stages, &err));
    assert_fails(mt_config_assign(&config, "stage.tow.train.lr=1", &err), MT_ERR_INPUT,
                 "--set: there is no stage 'tow'; the stages are: one, two");
    assert_fails(mt_config_assign(&config, "stage.two=1", &err), MT_ERR_INPUT,
                 "stage.NAME.section");
    char many[512] = "";
    for (int i = 0, at = 0; i <= MT_MAX_STAGES; i++)
        at += snprintf(many + at, sizeof many - (size_t)at, "[stage.%d]\n", i);
    assert_fails(load(many, &err), MT_ERR_INPUT, "run.ini:17", "limit is 16 stages");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(a_stage_has_its_own_keys_over_the_rest),
        scratch_test(later_layers_reach_into_every_stage),
        scratch_test(written_stages_read_back),
        scratch_test(mistakes_are_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
