mtrain_unit_tests(mt_io)
mtrain_test_tool(safetensors_copy mt_io)
mtrain_test_tool(hub_fetch mt_io)
