# Builds and runs check_core.c: make -f tests/c/Makefile OUT=folder [CC=...] [CFLAGS=...] [RUN=emulator]
SOURCES := $(shell find csrc -name '*.c') tests/c/check_core.c
ifeq ($(findstring x86_64,$(shell $(CC) -dumpmachine)),)
SOURCES := $(filter-out csrc/simd/variants/avx%,$(SOURCES))
endif
CFLAGS ?= -O2
FLAGS := -std=c11 -ffp-contract=fast -Wall -Wextra -Werror -Icsrc -pthread $(CFLAGS) -UNDEBUG

run: $(OUT)/check_core
	$(RUN) $<

$(OUT)/check_core: $(SOURCES:%.c=$(OUT)/%.o)
	$(CC) $(FLAGS) $^ -lm -o $@

$(OUT)/csrc/simd/variants/avx%.o: FLAGS += -mavx2 -mfma
$(OUT)/csrc/simd/variants/avx512%.o: FLAGS += -mavx512f -mavx512dq -mavx512bw -mavx512vl
$(OUT)/%.o: %.c $(shell find csrc -name '*.h')
	@mkdir -p $(@D)
	$(CC) $(FLAGS) -c $< -o $@
