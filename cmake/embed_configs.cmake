# Writes the table mt_shipped_configs to OUTPUT, from the list FILES. Run with cmake -P.
set(texts "")
set(rows "")
set(index 0)
foreach(file IN LISTS FILES)
  get_filename_component(name "${file}" NAME)
  file(READ "${file}" hex HEX)
  string(REGEX REPLACE ".." "0x\\0," bytes "${hex}")
  string(APPEND texts "static const unsigned char text${index}[] = {${bytes}0};\n")
  string(APPEND rows "    {\"${name}\", (const char *)text${index}},\n")
  math(EXPR index "${index} + 1")
endforeach()
file(WRITE "${OUTPUT}" "#include \"base/config_keys.h\"\n\n${texts}\n"
     "const mt_shipped_config mt_shipped_configs[] = {\n${rows}    {NULL, NULL}};\n")
