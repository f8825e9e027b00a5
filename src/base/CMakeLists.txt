mtrain_find_library(yajl yajl/yajl_parse.h)
mtrain_layer(base PUBLIC Threads::Threads m PRIVATE yajl::yajl ${CMAKE_DL_LIBS})

# The shipped configs are compiled in, so that they work in any folder.
file(GLOB configs CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/data/*.ini)
set(embed ${PROJECT_SOURCE_DIR}/cmake/embed_configs.cmake)
set(embedded ${CMAKE_CURRENT_BINARY_DIR}/shipped_configs.c)
add_custom_command(OUTPUT ${embedded}
                   COMMAND ${CMAKE_COMMAND} "-DFILES=${configs}" -DOUTPUT=${embedded} -P ${embed}
                   DEPENDS ${configs} ${embed}
                   COMMENT "Embedding the shipped configs"
                   VERBATIM)
target_sources(mt_base PRIVATE ${embedded})
