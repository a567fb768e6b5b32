<?php

namespace Forecourt;

/** Names what a change to a post, to its fields or to its terms may alter: the post itself, and lists. */
final class PostChanges
{
    private Changes $changes;

    public function __construct(Changes $changes)
    {
        $this->changes = $changes;
    }

    /**
     * @param array[] $rows The post before and after the change, as far as it existed.
     * @param string[] $columns Those that have changed.
     */
    public function noteRow(Table $table, array $rows, array $columns): void
    {
        [$prefix, $id, $type] = [$table->prefix, $rows[0]['ID'], end($rows)['post_type']];
        if (in_array($type, Bookkeeping::POST_TYPES, true)) {
            return;
        }
        $details = array_diff($columns, PostLists::MEMBERSHIP);
        if (in_array('comment_count', $columns, true)) {
            $this->changes->add("$prefix comments on $id");
        }
        if ($columns !== ['comment_count']) {
            $this->changes->add("$prefix post $id");
            $details[] = 'anything';
        }
        // A menu shows its items' text too.
        if ($type === 'nav_menu_item' || array_diff($columns, PostLists::BODY, ['comment_count'])) {
            $this->changes->add("$prefix link $id");
            $details[] = 'link';
        }
        $terms = self::termScopes($prefix, $id);
        $hasMoved = (bool) array_intersect($columns, PostLists::MEMBERSHIP);
        foreach ($rows as $row) {
            $this->noteDetails($table, $row, $terms, count($rows) === 1 ? ['anything', 'link'] : $details);
            $this->addLists($prefix, $row, $hasMoved ? array_merge(self::wideScopes($row), $terms) : [], 'members');
            $this->addLists($prefix, $row, self::columnScopes($row, $hasMoved ? null : $columns), 'members');
            if ($hasMoved && $row['post_status'] === 'publish') {
                $this->addNeighbours($prefix, $row);
            }
        }
    }

    public function noteField(Table $table, string $id, string $key): void
    {
        $post = self::post($table->prefix, $id);
        if (in_array($post['post_type'], Bookkeeping::POST_TYPES, true)) {
            return;
        }
        // A page that writes to its own post while it is rendered is counting, or keeping what it has worked out.
        if (Bookkeeping::isOnlyLooking() && (int) $id === (int) ($GLOBALS['wp_the_query']->queried_object->ID ?? 0)) {
            return;
        }
        $this->changes->add("$table->prefix post $id", "$table->prefix meta $id");
        $this->noteDetails($table, $post, self::termScopes($table->prefix, $id), ['anything', 'meta', "meta $key"]);
    }

    /** The post has got or lost a term. `$term` is its `term_taxonomy_id`. */
    public function noteTerm(Table $table, string $id, string $term): void
    {
        $post = self::post($table->prefix, $id);
        $this->changes->add("$table->prefix post $id", "$table->prefix link $id");
        $this->addLists($table->prefix, $post, ["term $term"], 'members');
        $this->noteDetails($table, $post, self::termScopes($table->prefix, $id), ['anything', 'link', 'terms', 'other terms']);
    }

    /**
     * @param string[] $terms
     * @param string[] $details
     */
    private function noteDetails(Table $table, array $post, array $terms, array $details): void
    {
        $scopes = array_merge(self::wideScopes($post), $terms, ["name {$post['post_name']}"]);
        foreach ($details as $detail) {
            $this->addLists($table->prefix, $post, $scopes, $detail);
        }
        $this->changes->note($table, "{$post['post_type']} {$post['ID']}", self::isVisible($post));
    }

    /** @param string[] $scopes */
    private function addLists(string $prefix, array $post, array $scopes, string $detail): void
    {
        $isPublic = PostLists::arePublic([$post['post_status']]);
        foreach ($scopes as $scope) {
            $this->changes->add(PostLists::name($prefix, false, $scope, $detail));
            if ($isPublic) {
                $this->changes->add(PostLists::name($prefix, true, $scope, $detail));
            }
        }
    }

    /** The posts just before and after this one link to it from now on, or did so until now. */
    private function addNeighbours(string $prefix, array $post): void
    {
        [$type, $date] = [$post['post_type'], $post['post_date']];
        $this->changes->add(PostLists::neighbours($prefix, $type, $date));
        foreach (['<' => 'DESC', '>' => 'ASC'] as $side => $order) {
            $nearest = "SELECT post_date FROM {$prefix}posts WHERE post_type = ? AND post_status = 'publish' AND post_date $side ?";
            foreach (Database::query("$nearest ORDER BY post_date $order LIMIT 1", $type, $date) as $row) {
                $this->changes->add(PostLists::neighbours($prefix, $type, $row['post_date']));
            }
        }
    }

    /** A plug-in's own types may feed its blocks and forms, but may as well be its log of visits. */
    private static function isVisible(array $post): bool
    {
        $type = $GLOBALS['wp_post_types'][$post['post_type']] ?? null;
        return PostLists::arePublic([$post['post_status']])
            && (!$type || $type->_builtin || $type->public || $type->publicly_queryable || Bookkeeping::isDeliberate());
    }

    /** @return string[] Those of its type, and the one on which lists of comments depend. An order's notes are in no list. */
    private static function wideScopes(array $post): array
    {
        $isCommented = $post['comment_count'] > 0 && strncmp($post['post_type'], 'shop_order', 10) !== 0;
        return array_merge(self::typeScopes($post), $isCommented ? ['commented'] : []);
    }

    /** @return string[] */
    private static function typeScopes(array $post): array
    {
        return ["type {$post['post_type']}", 'type *'];
    }

    /**
     * The scopes that the post is in by its columns.
     *
     * @param ?string[] $columns Null stands for all.
     * @return string[]
     */
    private static function columnScopes(array $post, ?array $columns): array
    {
        $post['month'] = (int) str_replace('-', '', substr($post['post_date'], 0, 7));
        $columns ??= array_keys($post);
        $scopes = in_array('post_name', $columns, true) ? ["name {$post['post_name']}"] : [];
        foreach (array_intersect(['post_parent', 'post_author', 'month'], $columns) as $column) {
            foreach (self::typeScopes($post) as $type) {
                $scopes[] = "$type $column $post[$column]";
            }
        }
        return $scopes;
    }

    /** @return string[] */
    private static function termScopes(string $prefix, string $id): array
    {
        $rows = Database::query("SELECT term_taxonomy_id FROM {$prefix}term_relationships WHERE object_id = ?", $id);
        return array_map(fn (array $row): string => "term {$row['term_taxonomy_id']}", $rows);
    }

    /** Fields and terms can belong to a post that does not exist, or to something that is no post. */
    private static function post(string $prefix, string $id): array
    {
        return Database::query("SELECT ID, post_name, post_type, post_status, comment_count FROM {$prefix}posts WHERE ID = ?", $id)[0]
            ?? ['ID' => $id, 'post_name' => '', 'post_type' => 'object', 'post_status' => 'draft', 'comment_count' => 0];
    }
}
