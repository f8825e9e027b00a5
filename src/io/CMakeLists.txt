pkg_check_modules(CURL REQUIRED IMPORTED_TARGET libcurl)
pkg_check_modules(CRYPTO REQUIRED IMPORTED_TARGET libcrypto)
mtrain_layer(io PUBLIC mt_base PRIVATE PkgConfig::CURL PkgConfig::CRYPTO)
