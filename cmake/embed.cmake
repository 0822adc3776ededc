# Adds a source to `target` that defines `const char* const name` as the text of `file`.
function(sorus_embed target namespace name file)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
  file(READ ${file} text)
  set(source ${PROJECT_BINARY_DIR}/embedded/${name}.cpp)
  file(CONFIGURE OUTPUT ${source} @ONLY CONTENT [[
namespace @namespace@ {
extern const char* const @name@ = R"embedded(@text@)embedded";
}
]])
  target_sources(${target} PRIVATE ${source})
endfunction()
