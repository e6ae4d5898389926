add_library(halquant INTERFACE)
add_library(halquant::halquant ALIAS halquant)
target_include_directories(halquant INTERFACE include)
