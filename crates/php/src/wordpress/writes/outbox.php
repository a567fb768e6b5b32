<?php

namespace Forecourt;

/**
 * Keeps a purge in the options table until Forecourt has acknowledged it, so that any later request can send it.
 *
 * The row is written before the change itself, and at first stands for the whole network. Its request holds a lock of
 * the same name in MySQL, which ends with the connection. So a row without a lock is one that was left behind.
 */
final class Outbox
{
    private const PREFIX = 'forecourt_purge_';
    private const MAX_ROWS_AT_ONCE = 50;
    private const MAX_TAGS = 10000;

    private ?string $own = null;

    /** Call it before a write. */
    public function open(): void
    {
        if ($this->own === null) {
            $this->own = self::PREFIX . bin2hex(random_bytes(12));
            self::attempt('DO GET_LOCK(?, 0)', $this->own);
            self::store($this->own, [Tags::of(Tags::network())]);
        }
    }

    /** Call it when every write so far has been purged, or left for later. */
    public function close(): void
    {
        if ($this->own !== null) {
            $this->remove([$this->own]);
            self::attempt('DO RELEASE_LOCK(?)', $this->own);
            $this->own = null;
        }
    }

    /** Writes the row again, in case a rollback has taken it away. */
    public function restore(): void
    {
        if ($this->own !== null) {
            self::store($this->own, [Tags::of(Tags::network())]);
        }
    }

    /**
     * Leaves tags for a later request. Returns whether they were stored.
     *
     * @param string[] $tags
     */
    public function leave(array $tags): bool
    {
        return self::store(self::PREFIX . bin2hex(random_bytes(12)), count($tags) > self::MAX_TAGS ? [Tags::of(Tags::network())] : $tags);
    }

    /** @return array<string, string[]> The tags that other requests have left behind, by the name of their row. */
    public function leftBehind(): array
    {
        $mine = 'SELECT option_name, option_value FROM ' . self::table() . ' WHERE option_name LIKE ?';
        $pattern = addcslashes(self::PREFIX, '_') . '%';
        $names = array_column(self::attempt("$mine AND IS_FREE_LOCK(option_name) LIMIT " . self::MAX_ROWS_AT_ONCE, $pattern) ?? [], 'option_name');
        // A request that ended in good order during that query has removed its row by now.
        $rows = $names ? array_column(self::attempt($mine, $pattern) ?? [], 'option_value', 'option_name') : [];
        return array_map(fn (string $tags): array => explode(' ', $tags), array_intersect_key($rows, array_flip($names)));
    }

    /** @param string[] $names */
    public function remove(array $names): void
    {
        foreach ($names as $name) {
            self::attempt('DELETE FROM ' . self::table() . ' WHERE option_name = ?', $name);
        }
    }

    /** @param string[] $tags */
    private static function store(string $name, array $tags): bool
    {
        $sql = 'INSERT IGNORE INTO ' . self::table() . " (option_name, option_value, autoload) VALUES (?, ?, 'no')";
        // The site's next statement may use the ID of its own last row.
        $lastId = self::attempt('SELECT LAST_INSERT_ID() AS id')[0]['id'] ?? '0';
        $isStored = self::attempt($sql, $name, implode(' ', $tags)) !== null;
        self::attempt("DO LAST_INSERT_ID($lastId)");
        return $isStored;
    }

    private static function table(): string
    {
        return Table::basePrefix() . 'options';
    }

    /** The site must work on without an outbox, as while it is being installed. */
    private static function attempt(string $sql, string ...$values): ?array
    {
        try {
            return Database::query($sql, ...$values);
        } catch (\RuntimeException $failure) {
            return null;
        }
    }
}
