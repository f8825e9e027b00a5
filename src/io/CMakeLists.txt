pkg_check_modules(CURL REQUIRED IMPORTED_TARGET libcurl)
pkg_check_modules(CRYPTO REQUIRED IMPORTED_TARGET libcrypto)
mtrain_layer(io PUBLIC mt_graph mt_data PRIVATE PkgConfig::CURL PkgConfig::CRYPTO)
