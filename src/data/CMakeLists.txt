pkg_check_modules(EXPAT REQUIRED IMPORTED_TARGET expat>=2.4)
pkg_check_modules(JPEG REQUIRED IMPORTED_TARGET libjpeg)
pkg_check_modules(PNG REQUIRED IMPORTED_TARGET libpng)

mtrain_layer(data PUBLIC mt_base PRIVATE PkgConfig::EXPAT PkgConfig::JPEG PkgConfig::PNG)
