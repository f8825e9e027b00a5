find_package(EXPAT 2.4 REQUIRED)
find_package(JPEG REQUIRED)
find_package(PNG REQUIRED)
mtrain_find_library(unistring unicase.h)
mtrain_find_library(yaml yaml.h)

mtrain_layer(data PUBLIC mt_base PRIVATE EXPAT::EXPAT JPEG::JPEG PNG::PNG
  unistring::unistring yaml::yaml)
