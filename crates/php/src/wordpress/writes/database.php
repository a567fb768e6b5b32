<?php

namespace Forecourt;

/** Runs our own queries on WordPress's connection. They bypass `$wpdb`, whose state and hooks belong to the site. */
final class Database
{
    /** Null if a drop-in uses another kind of database, or if the connection is closed. */
    public static function connection(): ?\mysqli
    {
        $connection = $GLOBALS['wpdb']->dbh ?? null;
        try {
            return $connection instanceof \mysqli && @$connection->thread_id ? $connection : null;
        } catch (\Error $closed) {
            return null;
        }
    }

    /**
     * Runs a statement, in which each `?` stands for one of the values.
     *
     * @return array<array<string, ?string>> Its rows.
     * @throws \RuntimeException
     */
    public static function query(string $sql, ...$values): array
    {
        $connection = self::connection();
        if (!$connection) {
            throw new \RuntimeException('there is no connection to MySQL');
        }
        if ($values) {
            $quoted = array_map(fn ($value): string => "'" . $connection->real_escape_string((string) $value) . "'", $values);
            $sql = vsprintf(strtr($sql, ['%' => '%%', '?' => '%s']), $quoted);
        }
        $result = @$connection->query($sql);
        if ($result === false) {
            throw new \RuntimeException($connection->error);
        }
        return $result === true ? [] : iterator_to_array($result, false);
    }
}
