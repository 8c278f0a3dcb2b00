#!/bin/sh
# Makes sure of Java 25 or later, for Spark: installs it if that takes no password, else says how.
set -eu

major=$("${JAVA_HOME:+$JAVA_HOME/bin/}java" -version 2>&1 | sed -n 's/.* version "\([0-9]*\).*/\1/p')
[ "${major:-0}" -lt 25 ] || exit 0

if [ -n "${JAVA_HOME:-}" ]; then
    echo "JAVA_HOME ($JAVA_HOME) is not Java 25 or later: unset it, or point it to one that is." >&2
    exit 1
elif command -v apt-get >/dev/null; then
    install="apt-get update && apt-get install -y openjdk-25-jre-headless"
elif command -v dnf >/dev/null; then
    install="dnf install -y java-25-openjdk-headless"
else
    echo "hvacf needs Java 25 or later. On macOS: brew install --cask temurin@25" >&2
    exit 1
fi

if [ "$(id -u)" -eq 0 ]; then
    sh -c "$install"
elif sudo -n true 2>/dev/null; then
    sudo sh -c "$install"
else
    echo "hvacf needs Java 25 or later. Install it with: sudo sh -c '$install'" >&2
    exit 1
fi
