# Needs only a JDK, 17 or later.
BUILD ?= build
SOURCES := $(shell find src/main -name '*.java')

$(BUILD)/jobcast-client.jar: $(SOURCES)
	javac --release 17 -Xlint:all -Werror -d $(BUILD)/classes $(SOURCES)
	jar --create --file $@ -C $(BUILD)/classes .
