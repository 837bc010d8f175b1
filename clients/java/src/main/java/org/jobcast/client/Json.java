package org.jobcast.client;

import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.Collectors;

/** JSON as maps, lists, strings, doubles, booleans and null. The JDK has no reader of its own. */
final class Json {
    private static final int DEEPEST = 64;
    private static final Pattern LITERAL =
            Pattern.compile("true|false|null|-?(?:0|[1-9]\\d*)(?:\\.\\d+)?(?:[eE][+-]?\\d+)?");

    private final String text;
    private int position;

    private Json(String text) {
        this.text = text;
    }

    /** Throws IllegalArgumentException unless the whole text is one JSON value. */
    static Object read(String text) {
        Json reader = new Json(text);
        Object value = reader.value(0);
        reader.skipSpace();
        if (reader.position < text.length()) {
            throw reader.malformed();
        }
        return value;
    }

    /** Entries of a map whose value is null are left out. */
    static String write(Object value) {
        if (value instanceof Map<?, ?> map) {
            return map.entrySet().stream()
                    .filter(entry -> entry.getValue() != null)
                    .map(entry -> write(entry.getKey()) + ":" + write(entry.getValue()))
                    .collect(Collectors.joining(",", "{", "}"));
        }
        if (value instanceof List<?> list) {
            return list.stream().map(Json::write).collect(Collectors.joining(",", "[", "]"));
        }
        if (value instanceof String string) {
            return string.chars()
                    .mapToObj(c -> c < ' ' || c > '~' || c == '"' || c == '\\'
                            ? String.format("\\u%04x", c)
                            : Character.toString(c))
                    .collect(Collectors.joining("", "\"", "\""));
        }
        return String.valueOf(value);
    }

    private Object value(int depth) {
        if (depth > DEEPEST) {
            throw malformed();
        }
        if (take('{')) {
            Map<String, Object> map = new LinkedHashMap<>();
            items('}', () -> {
                expect('"');
                String key = restOfString();
                expect(':');
                map.put(key, value(depth + 1));
            });
            return map;
        }
        if (take('[')) {
            List<Object> list = new ArrayList<>();
            items(']', () -> list.add(value(depth + 1)));
            return list;
        }
        return take('"') ? restOfString() : literal();
    }

    private void items(char closer, Runnable readOne) {
        if (!take(closer)) {
            do {
                readOne.run();
            } while (take(','));
            expect(closer);
        }
    }

    private Object literal() {
        Matcher matcher = LITERAL.matcher(text).region(position, text.length());
        if (!matcher.lookingAt()) {
            throw malformed();
        }
        position = matcher.end();
        return switch (matcher.group()) {
            case "null" -> null;
            case "true", "false" -> Boolean.valueOf(matcher.group());
            default -> Double.valueOf(matcher.group());
        };
    }

    private String restOfString() {
        StringBuilder string = new StringBuilder();
        for (char c = next(); c != '"'; c = next()) {
            string.append(c == '\\' ? escaped() : c);
        }
        return string.toString();
    }

    private char escaped() {
        char letter = next();
        if (letter == 'u') {
            return (char) Integer.parseInt(new String(new char[] {next(), next(), next(), next()}), 16);
        }
        int index = "\"\\/bfnrt".indexOf(letter);
        if (index < 0) {
            throw malformed();
        }
        return "\"\\/\b\f\n\r\t".charAt(index);
    }

    private char next() {
        if (position == text.length()) {
            throw malformed();
        }
        return text.charAt(position++);
    }

    private boolean take(char wanted) {
        skipSpace();
        boolean found = position < text.length() && text.charAt(position) == wanted;
        if (found) {
            position++;
        }
        return found;
    }

    private void expect(char wanted) {
        if (!take(wanted)) {
            throw malformed();
        }
    }

    private void skipSpace() {
        while (position < text.length() && " \t\r\n".indexOf(text.charAt(position)) >= 0) {
            position++;
        }
    }

    private IllegalArgumentException malformed() {
        return new IllegalArgumentException("malformed JSON at character " + position);
    }
}
