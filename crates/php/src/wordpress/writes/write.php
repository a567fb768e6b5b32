<?php

namespace Forecourt;

/**
 * One statement that writes. It reads the statement's rows before it runs and again afterwards, to see what changed.
 *
 * Each statement is judged by itself, because a render may see the state between two that undo each other.
 */
final class Write
{
    private const MAX_ROWS = 1000;
    private const NOT_UNDERSTOOD = 'a write to the database was not understood';
    private const UPDATE_OR_DELETE = '/^(?:UPDATE +(?:IGNORE +)?([\w$]+) +SET\b|DELETE +FROM +([\w$]+) *(?:$|WHERE\b))/i';
    private const INSERT = '/^(?:INSERT|REPLACE) +(?:IGNORE +)?(?:INTO +)?([\w$]+) *(?:\(([\w, ]*)\))?/i';

    public string $sql;
    private Statement $statement;
    /** @var Table[] Those that it may change. */
    private array $tables;
    /** @var ?array[] The rows that it is about to update or delete. */
    private ?array $before = null;
    /** @var ?string[] The columns of an `INSERT`. */
    private ?array $inserted = null;
    private string $doubt = self::NOT_UNDERSTOOD;
    /** False if the statement runs on a connection that we cannot ask. */
    private bool $isObservable;

    public function __construct(string $sql, bool $isObservable)
    {
        $this->sql = $sql;
        $this->isObservable = $isObservable;
        $this->statement = new Statement($sql);
        if (preg_match(self::INSERT, $this->statement->text, $match)) {
            $this->tables = [new Table($match[1])];
            $this->inserted = isset($match[2]) ? array_map('trim', explode(',', $match[2])) : null;
        } elseif (preg_match(self::UPDATE_OR_DELETE, $this->statement->text, $match)) {
            $this->tables = [new Table($match[2] ?? $match[1])];
            if ($isObservable && $this->tables[0]->kind !== '' && !$this->isRoutine()) {
                $this->readRowsBefore();
            }
        } else {
            $this->tables = $this->statement->tables();
        }
    }

    /** Whether it is plain from the statement alone that nothing is to be purged for it. */
    public function isRoutine(): bool
    {
        if (count($this->tables) !== 1) {
            return false;
        }
        [$table, $text] = [$this->tables[0], $this->statement->text];
        if ($table->kind === '') {
            return Bookkeeping::covers($table, $table->name);
        }
        $column = $table->kind === 'options' ? 'option_name' : 'meta_key';
        $names = $this->statement->valuesOf($table, $column);
        $position = array_search($column, $this->inserted ?? [], true);
        if ($position !== false && preg_match('/\bVALUES *\(([^()]*)\) *($|ON DUPLICATE)/i', $text, $match)) {
            $names = $this->statement->values(explode(',', $match[1])[$position] ?? '');
        }
        // WordPress deletes expired transients with a join.
        $isCleanUp = $this->statement->mentions('^DELETE a, b FROM') && preg_grep('/transient\\\\*_timeout/', $this->statement->strings);
        return $isCleanUp || ($names && !array_filter($names, fn (string $name): bool => !Bookkeeping::covers($table, $name)));
    }

    /** Whether it only fills or empties a cache, so that running the request again does no harm. */
    public function isForTransient(): bool
    {
        return in_array($this->tables[0]->kind ?? '', ['options', 'sitemeta'], true)
            && preg_grep('/^\'(_site)?_transient_/', array_merge(array_slice($this->statement->strings, 0, 1), array_slice($this->statement->strings, -1)));
    }

    /** Call it after the statement has run, and before any other. Returns whether any row was written. */
    public function hasWritten(): bool
    {
        $connection = $this->isObservable ? Database::connection() : null;
        // The count is -1 after an error, but also after a plug-in has pinged the server.
        return !$connection || $connection->affected_rows > 0
            || ($connection->affected_rows < 0 && $GLOBALS['wpdb']->last_error === '')
            || ($connection->affected_rows === 0 && !$this->statement->mentions('^(INSERT|REPLACE|UPDATE|DELETE|CREATE)\b'));
    }

    /** Call it right after `hasWritten`. */
    public function addTo(Changes $changes): void
    {
        if (!$this->tables || !$this->statement->isReadable) {
            $changes->addNetwork(self::NOT_UNDERSTOOD);
        }
        foreach ($this->tables as $table) {
            if ($table->kind === '') {
                $changes->add($table->wholeName());
                $changes->note($table, "table $table->name", Bookkeeping::isDeliberate());
                continue;
            }
            try {
                $this->compareRows($table, new RowChanges($changes));
            } catch (\RuntimeException | \Error $failure) {
                $changes->note($table, "table $table->name", true);
                $table->isShared() ? $changes->addNetwork($this->doubt) : $changes->addSite($table->prefix, $this->doubt);
            }
        }
    }

    private function readRowsBefore(): void
    {
        $parts = Statement::split($this->statement->text, '\bWHERE\b');
        // Without its `LIMIT`, the condition finds at least the rows that the statement will.
        $condition = $this->statement->toSql(Statement::split($parts[1] ?? '1', '\b(?:ORDER +BY|LIMIT)\b')[0]);
        try {
            $this->before = $this->rowsWhere($condition);
        } catch (\RuntimeException $failure) {
            // The statement will count as not understood, if it changes anything.
        }
    }

    /** @throws \RuntimeException If the statement's rows cannot be found. */
    private function compareRows(Table $table, RowChanges $changes): void
    {
        if ($this->before === null) {
            foreach ($this->insertedRows($table) as $row) {
                $changes->note($table, [$row], array_keys($row));
            }
            return;
        }
        $key = $table->primaryKey();
        $isDelete = $this->statement->mentions('^DELETE');
        if (!$this->before || (!$isDelete && $this->statement->mentions("(\bSET|,) +$key *="))) {
            throw new \RuntimeException('the rows cannot be told by their keys');
        }
        $after = $isDelete ? [] : $this->rowsWhere("$key IN (" . implode(',', array_column($this->before, $key)) . ')');
        $hasFoundChange = false;
        foreach ($after && $table->kind !== 'term_relationships' ? $this->before : [] as $old) {
            $new = $after[array_search($old[$key], array_column($after, $key), true)];
            if ($columns = array_keys(array_diff_assoc($old, $new))) {
                $changes->note($table, [$old, $new], $columns);
                $hasFoundChange = true;
            }
        }
        // MySQL has changed a row, so if none differs, another request has written between our two looks.
        foreach ($hasFoundChange ? [] : array_merge($this->before, $after) as $row) {
            $changes->note($table, [$row], array_keys($row));
        }
    }

    /** @return array[] */
    private function insertedRows(Table $table): array
    {
        $connection = $this->isObservable ? Database::connection() : null;
        if (!$connection || $this->inserted === null) {
            throw new \RuntimeException('the statement is no plain INSERT');
        }
        $text = $this->statement->text;
        if ($table->kind === 'term_relationships') {
            $isPlain = array_slice($this->inserted, 0, 2) === ['object_id', 'term_taxonomy_id'] && !$this->statement->mentions('\bSELECT\b');
            if (!$isPlain || !preg_match_all('/\( *([?\d]+ *, *[?\d]+)/', $text, $pairs)) {
                throw new \RuntimeException('the values are not in the statement');
            }
            $row = fn (string $pair): array => array_combine(['object_id', 'term_taxonomy_id'], $this->statement->values($pair));
            return array_map($row, $pairs[1]);
        }
        [$key, $first, $count] = [$table->primaryKey(), (int) $connection->insert_id, $connection->affected_rows];
        $isOneRow = !$this->statement->mentions('\) *, *\(|\bSELECT\b');
        $mayOverwrite = $this->statement->mentions('^REPLACE|\bON DUPLICATE\b');
        // An option that is overwritten keeps its name, but any other row may have been something else before.
        $isKnown = $mayOverwrite ? $isOneRow && ($count === 1 || $table->kind === 'options') : $isOneRow || !in_array($key, $this->inserted, true);
        if (!$first || !$isKnown) {
            throw new \RuntimeException('the new rows cannot be found');
        }
        return $this->rowsWhere($isOneRow ? "$key = $first" : "$key >= $first");
    }

    /** @return array[] */
    private function rowsWhere(string $condition): array
    {
        $table = $this->tables[0];
        // Texts can be large, and it is enough to see whether they differ.
        $columns = [
            'posts' => 'ID, post_author, post_date, post_date_gmt, MD5(post_content) AS post_content, post_title, '
                . 'MD5(post_excerpt) AS post_excerpt, post_status, comment_status, ping_status, post_password, post_name, '
                . 'post_modified, post_modified_gmt, MD5(post_content_filtered) AS post_content_filtered, post_parent, '
                . 'guid, menu_order, post_type, post_mime_type, comment_count, to_ping, pinged',
            'postmeta' => 'meta_id, post_id, meta_key, MD5(meta_value) AS meta_value',
            'options' => 'option_id, option_name, MD5(option_value) AS option_value, autoload',
        ][$table->kind] ?? '*';
        $rows = Database::query("SELECT $columns FROM $table->name WHERE $condition LIMIT " . (self::MAX_ROWS + 1));
        if (count($rows) > self::MAX_ROWS) {
            $this->doubt = 'too many things changed at once';
            throw new \RuntimeException($this->doubt);
        }
        return $rows;
    }
}
