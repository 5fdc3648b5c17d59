# The front door to the CMake build. Each target installs what it needs, and no more.
#
#   make build               the library, the examples and the benchmark
#   make test [ARGS=...]     ARGS go to ctest
#   make demo [TEXT=file]    by default it learns this repository's docs and sources
#   make bench [ARGS=...]    ARGS=--help lists them; PYTHON names a Python with PyTorch
#   make lint, format, clean
#
# CMAKE_FLAGS go to CMake, which remembers them: -DEVS_CUDA=OFF, -DEVS_WERROR=ON.

BUILD ?= build
JOBS ?= $(shell getconf _NPROCESSORS_ONLN)
MAKEFLAGS += --no-print-directory

DOCS = $(wildcard README.md docs/*.md)
SOURCES = $(sort $(shell find bench examples include src tests \
                      -name '*.[ch]' -o -name '*.cu' -o -name '*.cuh'))

# The build reports on stderr, so that `make bench ARGS=--json > file` gives only JSON.
configure = cmake -S . -B '$(BUILD)' --log-level=WARNING -DCMAKE_EXPORT_COMPILE_COMMANDS=ON \
                -DEVS_TESTS=$(1) $(CMAKE_FLAGS) >&2
compile = cmake --build '$(BUILD)' --parallel $(JOBS) >&2

# Runs a Python tool from the project's virtual environment, which is set up on demand.
python_tool = venv=$$(tools/python-env.sh $(1)) && "$$venv/bin/$(1)"

.PHONY: build test demo bench lint format clean
.NOTPARALLEL:

build:
	@tools/setup.sh compiler
	@$(call configure,OFF)
	@$(compile)

test:
	@tools/setup.sh compiler blas cmocka
	@$(call configure,ON)
	@$(compile)
	@cd '$(BUILD)' && ctest --output-on-failure --parallel $(JOBS) $(ARGS)

# TEXT travels in the environment, where spaces and quotes in a path are safe.
demo: build
	@tools/setup.sh blas
	@'$(BUILD)/examples/evenstep-demo' $(ARGS) -- $(if $(TEXT),"$$TEXT",$(DOCS) $(SOURCES))

bench: build
	@tools/setup.sh blas
	@'$(BUILD)/bench/evenstep-bench' $(ARGS)

lint:
	@tools/setup.sh compiler cmocka formatter linters
	@$(call configure,ON)
	@clang-format --dry-run --Werror $(SOURCES)
	@shellcheck .ci/run $(shell find examples tests tools -name '*.sh')
	@$(call python_tool,ruff) check --quiet --no-cache
	@$(call python_tool,ruff) format --quiet --no-cache --diff
	@$(call python_tool,mypy) --no-error-summary --cache-dir '$(BUILD)/mypy'
	@tools/tidy.sh '$(BUILD)' $(JOBS)

format:
	@tools/setup.sh formatter
	@clang-format -i $(SOURCES)
	@$(call python_tool,ruff) format --quiet --no-cache

# Only a folder that CMake made, and never the sources: BUILD may have been mistyped.
clean:
	@if [ -f '$(BUILD)/CMakeCache.txt' ] && [ ! -f '$(BUILD)/CMakeLists.txt' ]; then \
	    rm -rf '$(BUILD)'; fi
