find_package(EXPAT 2.4 REQUIRED)
find_package(JPEG REQUIRED)
find_package(PNG REQUIRED)

mtrain_layer(data PUBLIC mt_base PRIVATE EXPAT::EXPAT JPEG::JPEG PNG::PNG)
