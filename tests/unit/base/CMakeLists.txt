mtrain_unit_tests(mt_base)
target_link_options(test_json_memory PRIVATE -Wl,--wrap=malloc,--wrap=realloc)
