<?php

namespace Forecourt;

/** Sends purges to Forecourt's control socket. */
final class Control
{
    private const PATIENCE_SECONDS = 10;
    private const MAX_PHRASE_BYTES = 200;

    private string $socket;

    public function __construct(string $socket)
    {
        $this->socket = $socket;
    }

    /**
     * Returns null once the purge is on Forecourt's disk, and otherwise why it is not.
     *
     * @param array<array<string, string>> $targets
     */
    public function purge(array $targets, string $cause, ?string $fallback = null, bool $isOnlyContent = false): ?string
    {
        // A socket's address holds about a hundred bytes, so a longer one is reached from its folder.
        $home = strlen($this->socket) > 100 ? getcwd() : false;
        $address = $home && @chdir(dirname($this->socket)) ? basename($this->socket) : $this->socket;
        $stream = @stream_socket_client("unix://$address", $code, $error, self::PATIENCE_SECONDS);
        $home && chdir($home);
        if (!$stream) {
            return (string) $error;
        }
        stream_set_timeout($stream, self::PATIENCE_SECONDS);
        $body = json_encode(['targets' => $targets], JSON_INVALID_UTF8_SUBSTITUTE);
        $head = "POST /purge HTTP/1.1\r\nHost: forecourt\r\nContent-Length: " . strlen($body) . "\r\n"
            . 'Forecourt-Cause: ' . self::phrase($cause) . "\r\n"
            . ($isOnlyContent ? "Forecourt-Changes: content\r\n" : '')
            . ($fallback === null ? '' : 'Forecourt-Fallback: ' . self::phrase($fallback) . "\r\n");
        @fwrite($stream, "$head\r\n$body");
        $answer = trim((string) @fgets($stream));
        return strpos($answer, 'HTTP/1.1 200') === 0 ? null : ($answer ?: 'there was no answer');
    }

    /** Text as Forecourt's headers carry it: percent-encoded, and not too long. */
    public static function phrase(string $text): string
    {
        $encoded = strtr(rawurlencode($text), ['%20' => ' ', '%2F' => '/', '%3A' => ':']);
        return preg_replace('/%.?$/', '', substr($encoded, 0, self::MAX_PHRASE_BYTES));
    }
}
