<?php

namespace Forecourt;

/** Turns a `SELECT` into dependencies, whether WordPress or a plug-in has written it. */
final class QueryReads
{
    /** How long a page is kept whose query compares with the present moment. */
    private const SECONDS_NEAR_THE_PRESENT = 60;
    /** A restriction to more values than this gives way to a wider one. */
    private const MAX_SCOPES = 16;
    private const POST_COLUMNS = '/\b(post_(?:author|content|content_filtered|title|excerpt|password|name|modified|modified_gmt'
        . '|parent|mime_type)|comment_(?:status|count)|ping_status|to_ping|pinged|guid|menu_order)\b/i';
    private const ALL_COLUMNS = '(SELECT|DISTINCT|ROWS|,|\.) *\*';
    /** The query of `get_adjacent_post`, if no term and no plug-in restricts it. */
    private const NEIGHBOUR = '/^SELECT p\.ID FROM (\w+)posts AS p +WHERE (?:p\.post_date [<>] \?0\?|\(p\.post_date [<>] \?0\? OR '
        . '\(p\.post_date = \?1\? AND p\.ID [<>] \d+\)\)) AND p\.post_type = (\?\d\?) +AND p\.post_status = (\?\d\?) '
        . 'ORDER BY p\.post_date \w+(?:, p\.ID \w+)? LIMIT 1$/';

    private Dependencies $page;

    public function __construct(Dependencies $page)
    {
        $this->page = $page;
    }

    /** `$level` is how much is used of the posts whose whole rows the query returns. */
    public function note(Statement $query, int $level): void
    {
        if (!$query->isReadable) {
            $this->page->fallBack('a query was too large to read');
            return;
        }
        if (preg_match(self::NEIGHBOUR, $query->text, $match) && $query->values($match[3]) === ['publish']) {
            $this->page->add(PostLists::neighbours($match[1], ...$query->values("$match[2] ?0?")));
            return;
        }
        $all = $query->tables();
        if ($all && preg_match(Bookkeeping::TABLES, reset($all)->name)) {
            return;
        }
        $this->noteTime($query);
        $sites = [];
        foreach ($all as $table) {
            $sites[$table->prefix][$table->kind] = $table;
            $this->noteTable($query, $table);
        }
        foreach ($sites as $prefix => $tables) {
            if (isset($tables['posts']) || isset($tables['postmeta']) || isset($tables['term_relationships'])) {
                $this->notePosts($query, (string) $prefix, $tables, $level);
            }
        }
    }

    /** Limits the page's lifetime to the rest of the day, in the site's time zone and in UTC. */
    public function endAtMidnight(): void
    {
        foreach ([0, (int) wp_timezone()->getOffset(new \DateTime())] as $offset) {
            $this->page->limitAge(86400 - (time() + $offset) % 86400);
        }
    }

    private function noteTable(Statement $query, Table $table): void
    {
        $prefix = $table->prefix;
        switch ($table->kind) {
            case 'posts':
            case 'postmeta':
            case 'term_relationships':
                return;
            case 'terms':
            case 'term_taxonomy':
            case 'termmeta':
                $this->page->add("$prefix taxonomy *");
                if ($table->kind === 'termmeta' || $query->mentions('\bcount\b(?! *\()|' . self::ALL_COLUMNS)) {
                    $this->page->add("$prefix counts *");
                }
                return;
            case 'comments':
                $this->noteComments($query, $table);
                return;
            case 'commentmeta':
                // Beside the comments themselves, it is covered by their names.
                if (!$query->uses(new Table("{$prefix}comments"))) {
                    $this->page->add("$prefix all comments");
                }
                return;
            case 'users':
            case 'usermeta':
                $this->page->add(Table::basePrefix() . ' users');
                $this->page->describe('lists of', 'users');
                return;
            case 'options':
                $names = $query->valuesOf($table, 'option_name');
                $this->page->options[$prefix] = ($this->page->options[$prefix] ?? []) + array_fill_keys($names ?? ['*'], true);
                return;
        }
        $this->page->add($table->wholeName());
        $this->page->describe('tables', $table->name);
    }

    private function noteComments(Statement $query, Table $table): void
    {
        $posts = $query->valuesOf($table, 'comment_post_ID');
        if ($query->valuesOf($table, 'comment_approved') !== ['1']) {
            $this->page->add("$table->prefix all comments");
        } elseif ($posts === null) {
            $this->page->add("$table->prefix comments");
        } else {
            foreach ($posts as $post) {
                $this->page->addCommentsOn($table->prefix, (int) $post);
            }
            return;
        }
        $this->page->describe('lists of', 'comments');
    }

    /** @param array<string, Table> $tables */
    private function notePosts(Statement $query, string $prefix, array $tables, int $level): void
    {
        $isJoined = count(array_intersect_key($tables, ['posts' => 1, 'postmeta' => 1, 'term_relationships' => 1])) > 1;
        $restricting = isset($tables['posts']) && !$isJoined ? $query->partThatReads($tables['posts']) : $query;
        $valuesOf = fn (string $kind, string $column): ?array =>
            isset($tables[$kind]) ? $restricting->valuesOf($tables[$kind], $column) : null;
        // The restriction of one table holds for the others only if they are joined by the post's ID.
        $isJoinedById = !$query->mentions('\b(meta_value|post_parent) *(=|IN) *[a-z(]|\b(ID|post_id|object_id) *= *[\w.]*(meta_value|post_parent)');
        if ($isJoined && !$isJoinedById) {
            $valuesOf = fn (): ?array => null;
        }
        $details = $this->details($query, $tables, $level);
        $ids = $valuesOf('posts', 'ID');
        if (!isset($tables['posts']) && isset($tables['postmeta']) !== isset($tables['term_relationships'])) {
            $ids = $valuesOf('postmeta', 'post_id') ?? $valuesOf('term_relationships', 'object_id');
        }
        $isOfComments = isset($tables['comments'], $tables['posts']) && $query->uses($tables['posts']) === 1 && self::joinsPostsToComments($query);
        $ids ??= $isOfComments ? $query->valuesOf($tables['comments'], 'comment_post_ID') : null;
        if ($ids !== null) {
            $this->notePostsById($prefix, $ids, $details);
            return;
        }
        $isPublic = PostLists::arePublic($valuesOf('posts', 'post_status'));
        $types = $valuesOf('posts', 'post_type') ?? ['*'];
        $wide = array_map(fn (string $type): string => "type $type", $types);
        if ($isOfComments && $query->valuesOf($tables['comments'], 'comment_approved') === ['1']) {
            [$wide, $valuesOf] = [['commented'], fn (): ?array => null];
            $types = [];
        }
        [$scopes, $column] = self::narrowestScopes($valuesOf, $wide);
        foreach ($scopes as $scope) {
            $this->page->add(PostLists::name($prefix, $isPublic, $scope));
        }
        foreach (array_diff($details, [$column]) as $detail) {
            foreach ($column === 'terms' || $column === 'post_name' ? $scopes : $wide as $scope) {
                $this->page->add(PostLists::name($prefix, $isPublic, $scope, $detail));
            }
        }
        foreach ($column === 'post_name' ? [] : $types as $type) {
            $this->page->describe('lists of', $type === '*' ? 'anything' : $type);
        }
    }

    /** Whether the query is for comments, and looks at no posts but theirs. */
    private static function joinsPostsToComments(Statement $query): bool
    {
        $ids = '([\w.]*comment_post_ID *= *[\w.]*\bID|[\w.]*\bID *= *[\w.]*comment_post_ID)';
        return $query->mentions("\bFROM +\w+comments\b(?!.*\bFROM\b).*\bON[ (]+$ids");
    }

    /**
     * @param string[] $ids
     * @param string[] $details
     */
    private function notePostsById(string $prefix, array $ids, array $details): void
    {
        $level = Dependencies::LINK;
        if (array_intersect($details, ['anything', 'comment_count'])) {
            $level = Dependencies::ALL;
        } elseif (array_intersect($details, PostLists::BODY) || preg_grep('/^meta/', $details)) {
            $level = Dependencies::BODY;
        }
        foreach ($ids as $id) {
            $this->page->addPost($prefix, (int) $id, $level);
        }
    }

    /**
     * @param string[] $types The scopes of the query's types.
     * @return array{string[], string} The scopes, and the detail that they make needless.
     */
    private static function narrowestScopes(callable $valuesOf, array $types): array
    {
        $isFew = fn (?array $values): bool => $values !== null && count($values) <= self::MAX_SCOPES;
        $names = $valuesOf('posts', 'post_name');
        $terms = $valuesOf('term_relationships', 'term_taxonomy_id');
        if ($isFew($names) && (count($names) === 1 || $terms === null)) {
            return [array_map(fn (string $name): string => "name $name", $names), 'post_name'];
        }
        if ($isFew($terms)) {
            return [array_map(fn (string $term): string => 'term ' . (int) $term, $terms), 'terms'];
        }
        [$years, $months] = [$valuesOf('posts', 'post_date:year'), $valuesOf('posts', 'post_date:month')];
        $candidates = [
            'post_parent' => $valuesOf('posts', 'post_parent'),
            'month' => count($years ?? []) === 1 && count($months ?? []) === 1 ? [(int) $years[0] * 100 + (int) $months[0]] : null,
            'post_author' => $valuesOf('posts', 'post_author'),
        ];
        foreach (array_filter($candidates, $isFew) as $column => $values) {
            $scopes = [];
            foreach ($types as $type) {
                array_push($scopes, ...array_map(fn ($value): string => "$type $column " . (int) $value, $values));
            }
            return [$scopes, $column];
        }
        return [$types, ''];
    }

    /**
     * What the query returns, filters or sorts by, apart from `PostLists::MEMBERSHIP`.
     *
     * @param array<string, Table> $tables
     * @return string[]
     */
    private function details(Statement $query, array $tables, int $level): array
    {
        preg_match_all(self::POST_COLUMNS, $query->text, $found);
        $details = array_map('strtolower', $found[1]);
        if (isset($tables['posts']) && $level !== Dependencies::UNUSED && $query->mentions(self::ALL_COLUMNS)) {
            array_push($details, ...($level === Dependencies::LINK ? ['link'] : ['anything', 'comment_count']));
        }
        if (isset($tables['term_relationships'])) {
            $details[] = 'terms';
            // A list of one term's posts may depend on their other terms too.
            if (preg_match_all('/\bterm_taxonomy_id\b/', $query->text) > 1) {
                $details[] = 'other terms';
            }
        }
        if (isset($tables['postmeta'])) {
            $count = preg_match_all('/\bmeta_key *(?:= *(\?\d+\?)|IN *\(([?\d, ]+)\))/i', $query->text, $keys);
            $areKeysKnown = $count >= $query->uses($tables['postmeta']) && $count === substr_count(strtolower($query->text), 'meta_key');
            $named = fn (string $key): string => "meta $key";
            array_push($details, ...($areKeysKnown ? array_map($named, $query->values(implode(' ', $keys[0]))) : ['meta']));
        }
        return array_unique($details);
    }

    /** Looks for the present in the query: as a function, as a moment that was worked out from it, or as today's date. */
    private function noteTime(Statement $query): void
    {
        $now = time();
        $isNear = $query->mentions('\b(NOW|SYSDATE|CURTIME|UNIX_TIMESTAMP) *\( *\)|\b(CURRENT|UTC)_TIME');
        $isToday = $query->mentions('\b(CURDATE|CURRENT_DATE|UTC_DATE)\b');
        preg_match_all('/\b\d{4}-\d\d-\d\d(?: \d\d:\d\d(?::\d\d)?)?|\b(?:\d{10}|\d{8})\b/', $query->text . implode($query->strings), $found);
        foreach ($found[0] as $text) {
            $moment = ctype_digit($text) && strlen($text) === 10 ? (int) $text : (int) strtotime("$text UTC");
            // "A week ago" in any time zone is a whole number of quarter hours from the present.
            $isDerived = strlen($text) === 19 || strlen($text) === 10 ? (($now - $moment) % 900 + 900) % 900 <= 5 : false;
            if ($moment % 86400 !== 0 && ($isDerived || (strlen($text) === 16 && abs($now - $moment) < 86400))) {
                $isNear = true;
            } elseif (abs($now - $moment) < 2 * 86400) {
                $isToday = true;
            }
        }
        if ($isNear) {
            $this->page->limitAge(self::SECONDS_NEAR_THE_PRESENT);
        } elseif ($isToday) {
            $this->endAtMidnight();
        }
    }
}
