<?php

namespace Forecourt;

/** Names what a changed row in one of WordPress's own tables may alter. */
final class RowChanges
{
    /** WooCommerce keeps its notes as approved comments, and leaves them out of every list. */
    private const UNLISTED_COMMENTS = ['order_note', 'webhook_delivery', 'action_log'];

    private Changes $changes;
    private PostChanges $posts;

    public function __construct(Changes $changes)
    {
        $this->changes = $changes;
        $this->posts = new PostChanges($changes);
    }

    /**
     * @param array[] $rows The row before and after the change, as far as it existed.
     * @param string[] $columns Those that have changed.
     */
    public function note(Table $table, array $rows, array $columns): void
    {
        if ($table->kind === 'posts') {
            $this->posts->noteRow($table, $rows, $columns);
            return;
        }
        // One side is enough, unless the change has given the row to something else.
        $isSameSubject = !array_diff($columns, ['meta_value', 'option_value', 'autoload', 'count']);
        foreach ($isSameSubject ? [end($rows)] : $rows as $row) {
            $name = $row['meta_key'] ?? $row['option_name'] ?? null;
            if ($name === null || !Bookkeeping::covers($table, $name)) {
                $this->noteSide($table, $row, $columns, count($rows) === 2);
            }
        }
    }

    /** @param string[] $columns */
    private function noteSide(Table $table, array $row, array $columns, bool $isUpdate): void
    {
        switch ($table->kind) {
            case 'postmeta':
                $this->posts->noteField($table, $row['post_id'], (string) $row['meta_key']);
                break;
            case 'term_relationships':
                $this->posts->noteTerm($table, $row['object_id'], $row['term_taxonomy_id']);
                break;
            case 'comments':
                $this->noteComment($table, $row);
                break;
            case 'commentmeta':
                $comments = Database::query("SELECT * FROM {$table->prefix}comments WHERE comment_ID = ?", $row['comment_id']);
                $this->noteComment($table, $comments[0] ?? ['comment_ID' => $row['comment_id'], 'comment_approved' => '0']);
                break;
            case 'terms':
            case 'term_taxonomy':
            case 'termmeta':
                $this->noteTerm($table, $row, $columns);
                break;
            case 'users':
            case 'usermeta':
                $this->noteUser($table, $row, $columns);
                break;
            case 'options':
                $this->noteOption($table, $row['option_name'], $columns, $isUpdate);
                break;
            case 'sitemeta':
                $this->changes->add("$table->prefix network option {$row['meta_key']}", $table->wholeName());
                if (!$isUpdate) {
                    $this->changes->add("$table->prefix network option notoptions");
                }
                $this->changes->note($table, "network option {$row['meta_key']}", Bookkeeping::isDeliberate());
                break;
            case 'blogs':
                // WordPress sets this column whenever the site publishes.
                if ($columns !== ['last_updated']) {
                    $this->changes->add($table->wholeName());
                    $this->changes->note($table, "site {$row['blog_id']}", true);
                }
        }
    }

    private function noteComment(Table $table, array $comment): void
    {
        $prefix = $table->prefix;
        $isApproved = $comment['comment_approved'] === '1';
        $isListed = !in_array($comment['comment_type'] ?? '', self::UNLISTED_COMMENTS, true);
        $this->changes->add("$prefix comment {$comment['comment_ID']}");
        if ($isApproved) {
            $this->changes->add("$prefix comments on {$comment['comment_post_ID']}");
        }
        if ($isListed) {
            $this->changes->add("$prefix all comments", ...($isApproved ? ["$prefix comments"] : []));
        }
        $this->changes->note($table, "comment {$comment['comment_ID']}", $isApproved && $isListed);
    }

    /** @param string[] $columns */
    private function noteTerm(Table $table, array $row, array $columns): void
    {
        [$prefix, $id] = [$table->prefix, $row['term_id']];
        $uses = isset($row['taxonomy']) ? [$row] : Database::query("SELECT * FROM {$prefix}term_taxonomy WHERE term_id = ?", $id);
        $taxonomies = array_merge(['*'], array_column($uses, 'taxonomy'));
        $inEach = fn (string $name): array => array_map(fn (string $taxonomy): string => "$prefix $name $taxonomy", $taxonomies);
        if ($table->kind === 'termmeta') {
            foreach ([$row['meta_key'], ''] as $key) {
                $this->changes->add("$prefix term $id field $key", "$prefix term field $key");
            }
            $this->changes->add("$prefix counts *", ...$inEach('fields in'));
        } elseif ($columns === ['count']) {
            $this->changes->add("$prefix count of $id", ...$inEach('counts'));
        } else {
            $this->changes->add("$prefix term $id", ...$inEach('taxonomy'));
            foreach (isset($row['slug']) ? [$row] : Database::query("SELECT slug FROM {$prefix}terms WHERE term_id = ?", $id) as $term) {
                $this->changes->add("$prefix term named " . strtolower($term['slug']));
            }
            foreach ($uses as $use) {
                $this->changes->add("$prefix term with taxonomy ID {$use['term_taxonomy_id']}");
            }
        }
        $this->changes->note($table, "term $id", true);
    }

    /** @param string[] $columns */
    private function noteUser(Table $table, array $row, array $columns): void
    {
        $prefix = Table::basePrefix();
        if (!array_diff($columns, ['user_pass', 'user_activation_key'])) {
            return;
        }
        $id = $row['ID'] ?? $row['user_id'];
        if ($table->kind === 'users') {
            $this->changes->add("$prefix user $id");
            foreach (['user_login', 'user_nicename', 'user_email'] as $column) {
                $this->changes->add("$prefix user named " . strtolower($row[$column]));
            }
        } else {
            foreach ([$row['meta_key'], ''] as $key) {
                $this->changes->add("$prefix user $id field $key", "$prefix user field $key");
            }
        }
        $this->changes->add("$prefix users");
        // A shop's customers come and go all day, and a login may be noted in a field.
        $isByline = $table->kind === 'users' ? !in_array('ID', $columns, true) : $row['meta_key'] === 'description' && $row['meta_value'];
        $this->changes->note($table, "user $id", $isByline || Bookkeeping::isDeliberate());
    }

    /** @param string[] $columns */
    private function noteOption(Table $table, string $name, array $columns, bool $isUpdate): void
    {
        $isTransient = strncmp($name, '_transient_', 11) === 0;
        // A transient also comes and goes by expiring. A hook tells when it is deleted because it is outdated.
        if ($columns === ['autoload'] || ($isTransient && !$isUpdate)) {
            return;
        }
        $this->changes->add(Tags::option($table->prefix, $name), Tags::option($table->prefix, '*'));
        $isCommon = Tags::option($table->prefix, $name) === "$table->prefix settings";
        $this->changes->note($table, "option $name", $isCommon || (!$isTransient && Bookkeeping::isDeliberate()));
    }
}
