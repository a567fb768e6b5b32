<?php

namespace Forecourt;

/**
 * Reads just enough of an SQL statement to tell its tables, and the values to which it restricts columns.
 *
 * Whatever it cannot follow counts as no restriction, which can only make a page depend on too much.
 */
final class Statement
{
    private const STRING_OR_COMMENT = '/\'(?:[^\'\\\\]++|\\\\.|\'\')*+\'|"(?:[^"\\\\]++|\\\\.|"")*+"|\/\*.*?\*\/|(?:--\s|#)[^\n]*+/s';
    private const GROUP = '(\((?:[^()]++|(?-1))*+\))';
    private const VALUE = '(?:\?\d+\?|-?\d+)';
    private const MAX_DEPTH = 16;

    /** The statement without comments and backticks, and with `?N?` in the place of its Nth string. */
    public string $text;
    /** False if the statement is too much for PHP's regular expressions. */
    public bool $isReadable;
    /** @var string[] The strings, with their quotes. */
    public array $strings = [];
    /** @var ?array<string, string[]> */
    private ?array $restrictions = null;
    /** @var array<string, string[]> By the table's name. */
    private array $qualifiers = [];

    public function __construct(string $sql)
    {
        $text = preg_replace_callback(self::STRING_OR_COMMENT, function (array $match): string {
            $isString = $match[0][0] === "'" || $match[0][0] === '"';
            return $isString ? '?' . (array_push($this->strings, $match[0]) - 1) . '?' : ' ';
        }, $sql);
        $this->isReadable = $text !== null;
        $this->text = trim(strtr(str_replace('`', '', (string) $text), "\n\r\t", '   '), ' ;');
    }

    /** @return Table[] */
    public function tables(): array
    {
        $name = '(?:\w+\.)?([\w$]+)';
        preg_match_all("/(?:\b(?:FROM|INTO|TABLE(?: +IF(?: +NOT)? +EXISTS)?)|\b(?:STRAIGHT_)?JOIN|^UPDATE|^TRUNCATE) +$name/i", $this->text, $named);
        // Those after a comma are known by their prefix.
        preg_match_all('/, *(?:\w+\.)?(' . preg_quote(Table::basePrefix(), '/') . '\w+)\b(?! *[.(])/', $this->text, $listed);
        return array_map(fn (string $name): Table => new Table($name), array_unique(array_merge($named[1], $listed[1])));
    }

    public function mentions(string $pattern): bool
    {
        return (bool) preg_match("/$pattern/i", $this->text);
    }

    /** How often the statement reads from the table. */
    public function uses(Table $table): int
    {
        return (int) preg_match_all('/\b' . preg_quote($table->name, '/') . '\b(?!\.)/', $this->text);
    }

    /** The subquery that holds the only use of a table, or else the statement itself. */
    public function partThatReads(Table $table): self
    {
        preg_match_all('/(?=\( *SELECT\b)' . self::GROUP . '/i', $this->text, $subqueries);
        foreach ($subqueries[0] as $subquery) {
            $part = clone $this;
            [$part->text, $part->restrictions, $part->qualifiers] = [trim(substr($subquery, 1, -1)), null, []];
            if ($part->uses($table) === $this->uses($table)) {
                return $part;
            }
        }
        return $this;
    }

    /**
     * The values of which a table's column must have one for its row to count, or null if any value may do.
     *
     * @return ?string[]
     */
    public function valuesOf(Table $table, string $column): ?array
    {
        $this->restrictions ??= $this->restrictionsIn($this->condition(), 0);
        foreach ($this->restrictions ? $this->qualifiers[$table->name] ??= $this->qualifiersOf($table) : [] as $qualifier) {
            if ($values = $this->restrictions[strtolower($qualifier . $column)] ?? null) {
                return $values;
            }
        }
        return null;
    }

    /**
     * The values in a list such as `?0?, 7`.
     *
     * @return string[]
     */
    public function values(string $list): array
    {
        preg_match_all('/\?(\d+)\?|-?\d+/', $list, $found, PREG_SET_ORDER);
        $value = fn (array $match): string => isset($match[1]) ? stripslashes(substr($this->strings[$match[1]], 1, -1)) : $match[0];
        return array_map($value, $found);
    }

    /** A part of `text`, as SQL again. */
    public function toSql(string $part): string
    {
        return preg_replace_callback('/\?(\d+)\?/', fn (array $match): string => $this->strings[$match[1]], $part);
    }

    /**
     * Splits text at a pattern, but not within parentheses.
     *
     * @return string[]
     */
    public static function split(string $text, string $pattern): array
    {
        return preg_split('/' . self::GROUP . "(*SKIP)(*FAIL)|$pattern/i", $text) ?: [$text];
    }

    /** @return string[] What may stand before the name of one of the table's columns in the outer condition. */
    private function qualifiersOf(Table $table): array
    {
        $alias = '/\b' . preg_quote($table->name, '/') . '\b(?!\.)(?: +(?:AS +)?(\w+))?|' . self::GROUP . '(*SKIP)(*FAIL)/i';
        // That condition says nothing about a second use of the table, or about one in a subquery.
        if ($this->uses($table) !== 1 || !preg_match($alias, $this->text, $match)) {
            return [];
        }
        return ["$table->name.", ($match[1] ?? '') . '.', ''];
    }

    /** The outer `WHERE` clause, if it is made of `AND`, `OR` and parentheses. */
    private function condition(): string
    {
        $parts = self::split($this->text, '\bWHERE\b');
        if (count($parts) !== 2 || $this->mentions('\bUNION\b')) {
            return '';
        }
        $condition = self::split($parts[1], '\b(?:GROUP +BY|ORDER +BY|HAVING|LIMIT)\b')[0];
        return preg_match('/\b(CASE|XOR)\b|\|\|/i', $condition) ? '' : $condition;
    }

    /** @return array<string, string[]> The allowed values, by the column's name in lower case. */
    private function restrictionsIn(string $condition, int $depth): array
    {
        $common = null;
        foreach (self::split($condition, '\bOR\b') as $alternative) {
            $own = [];
            foreach (self::split($alternative, '\bAND\b') as $part) {
                $own += $this->restrictionsOfPart(trim($part), $depth);
            }
            if ($common === null) {
                $common = $own;
                continue;
            }
            $common = array_intersect_key($common, $own);
            foreach ($common as $column => $values) {
                $common[$column] = array_unique(array_merge($values, $own[$column]));
            }
        }
        return $common ?? [];
    }

    /** @return array<string, string[]> */
    private function restrictionsOfPart(string $part, int $depth): array
    {
        $value = self::VALUE;
        if (preg_match("/^([\w.]+|(?:YEAR|MONTH)\( *[\w.]+ *\)) *(= *$value|\bIN *\( *$value(?: *, *$value)*+ *\))$/i", $part, $match)) {
            // `YEAR( p.post_date )` becomes `p.post_date:year`.
            $column = $match[1][-1] === ')' ? preg_replace('/^(\w+)\( *(\S+?) *\)/', '$2:$1', $match[1]) : $match[1];
            return [strtolower($column) => array_unique($this->values($match[2]))];
        }
        $isGroup = $depth < self::MAX_DEPTH && preg_match('/^(?!\( *SELECT\b)' . self::GROUP . '$/i', $part);
        return $isGroup ? $this->restrictionsIn(substr($part, 1, -1), $depth + 1) : [];
    }
}
